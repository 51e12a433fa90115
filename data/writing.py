"""Files that appear whole or not at all, and cells that a spreadsheet will not run."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
from pandas.api.types import is_object_dtype, is_string_dtype

from casemix.data.errors import InputError
from casemix.data.reading import PARQUET
from casemix.data.workspace import NEW, workspace


def as_spreadsheet_text(table: pd.DataFrame) -> pd.DataFrame:
    """A leading apostrophe stops a spreadsheet from running a label as a formula."""

    def guarded(text: pd.Series) -> pd.Series:
        if not (formula := text.str.match(r"[-+=@\t\r]", na=False)).any():
            return text
        formula &= ~text.str.fullmatch(r"[-+]([0-9]*[.,]?[0-9]*([eE][-+]?[0-9]+)?|inf)", na=False)
        return text.mask(formula, "'" + text)

    table = table.set_axis(guarded(pd.Series(table.columns, dtype="str")), axis=1)
    for position, dtype in enumerate(table.dtypes):
        if is_string_dtype(dtype) or is_object_dtype(dtype) or dtype == "category":
            table.isetitem(position, guarded(table.iloc[:, position].astype("str")))
    return table


@contextmanager
def new_file(path: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a hidden file to fill, which takes the name `path` once it is complete."""
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"Cannot write {str(path)!r}. Name a file in a folder that exists.")
    with workspace(path) as hidden:
        _refuse_existing(path, overwrite)
        yield (draft := hidden / NEW)
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        _refuse_existing(path, overwrite)  # another run may have finished first
        draft.replace(path)


def _refuse_existing(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise InputError(
            f"{str(path)!r} already exists. Name a new file, or replace it with --overwrite (in "
            "Python, overwrite=True)."
        )


def write_batches(batches: Iterable[pd.DataFrame], path: Path, *, overwrite: bool) -> None:
    """Patients' rows as CSV or Parquet, in a file that only its owner can read."""
    name = path.name.lower()
    parquet = name.endswith(tuple(PARQUET))
    if not (parquet or name.endswith((".csv", ".csv.gz"))):
        raise InputError(f"Cannot write {path.name!r}. End its name in .csv, .csv.gz or .parquet.")
    with new_file(path, overwrite=overwrite) as draft, ExitStack() as stack:
        draft.touch(mode=0o600)
        packing = "gzip" if name.endswith(".gz") else None
        stream = stack.enter_context(pa.output_stream(draft, compression=packing))
        writer = schema = None
        for batch in batches:
            batch = batch if parquet else as_spreadsheet_text(batch)
            columns = [pa.array(values, from_pandas=True) for _, values in batch.items()]
            arrow = pa.Table.from_arrays(columns, list(batch.columns))
            if writer is None:
                from pyarrow.parquet import ParquetWriter

                schema = arrow.schema
                writer = (ParquetWriter if parquet else pyarrow.csv.CSVWriter)(stream, schema)
                stack.enter_context(writer)
            writer.write_table(arrow.cast(schema))
