"""Files and frames in, one pandas frame out. Text stays text, so identifiers keep their zeros."""

import csv
import hashlib
import io
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from casemix.data.cells import fold, label
from casemix.data.errors import InputError, listing, row_numbers, suggestion
from casemix.data.files import encoding_of, refuse_swollen_archive, unpacked

SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # rows of titles and notes that may stand above the header
CELLS_AT_ONCE, CHARACTERS_AT_ONCE = 10_000_000, 16_000_000
MOST_COLUMNS, MOST_CELLS = 20_000, 1_000_000_000  # the cells of a table that is read whole
DEFINITIONS = b"casemix.definitions"  # in a cohort's Parquet files: each feature's fingerprint
TEXT = {".csv", ".tsv", ".txt", ".tab", ".psv", ".dat", ".gz"}
EXCEL = {".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"}
PARQUET = {".parquet", ".pq"}
STATISTICAL = {".dta", ".sas7bdat", ".xpt"}


@dataclass(frozen=True)
class Source:
    """A table as it was read. The index numbers the rows as the user sees them."""

    name: str
    frame: pd.DataFrame
    sha256: str = ""
    separator: str | None = None

    @property
    def is_workbook(self) -> bool:
        return Path(self.name).suffix.lower() in EXCEL


def positions(names: Iterable[object], known: Iterable[object]) -> np.ndarray:
    """Where each name is among the `known`, in any letter case if need be, or else -1."""
    labels = list(map(label, known))
    place = {fold(text): index for index, text in enumerate(labels)}
    place |= {text: index for index, text in enumerate(labels)}
    return np.array([place.get(label(n), place.get(fold(label(n)), -1)) for n in names], dtype=int)


def read_source(source: Any, key: str, sheet: str | None = None) -> Source:
    """Read a pandas or Polars frame, or a file whose header is the row that names `key`."""
    if not isinstance(source, str | Path):
        frame = _from_frame(source)
        hashable = frame.astype(dict.fromkeys(frame.columns[frame.dtypes == "object"], "str"))
        digest = hashlib.sha256(pd.util.hash_pandas_object(hashable, index=False).to_numpy())
        return Source("the data frame", frame, digest.hexdigest())

    path = Path(source).expanduser()
    batches, rows = [], 0
    for batch in read_batches(path, key, sheet, whole=True):
        _refuse_huge(path, rows := rows + len(batch.frame), batch.frame.shape[1])
        batches.append(batch)
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    frame = pd.concat([batch.frame for batch in batches])
    return replace(batches[0], frame=frame, sha256=digest.hexdigest())


def _refuse_huge(path: Path, rows: int, columns: int) -> None:
    if columns > MOST_COLUMNS or rows * columns > MOST_CELLS:
        raise InputError(
            f"{path.name} is over the limit of {MOST_COLUMNS:,} columns or {MOST_CELLS:,} cells. "
            "Save only the columns and rows that are needed."
        )


def read_batches(
    path: Path, key: str, sheet: str | None = None, *, whole: bool = False
) -> Iterator[Source]:
    """A file's rows, a few at a time if it is text or Parquet."""
    kind = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"There is no file {str(path)!r}. Check its name and folder.")
    if kind not in (known := TEXT | EXCEL | PARQUET | STATISTICAL):
        raise InputError(f"Cannot read {path.name!r}. Save it as {listing(sorted(known), 30)}.")
    try:
        if kind in TEXT:
            yield from _read_text(path, key, whole)
        elif kind in EXCEL:
            yield Source(path.name, _read_excel(path, key, sheet))
        else:
            done = 0
            for frame in (
                _read_parquet(path, whole) if kind in PARQUET else [_read_statistical(path)]
            ):
                frame = _from_frame(frame).set_axis(pd.RangeIndex(done + 1, done + len(frame) + 1))
                done += len(frame)
                yield Source(path.name, frame)
    except (InputError, MemoryError):
        raise
    except UnicodeError:
        raise InputError(f"Cannot read {path.name!r} as text. Save it as UTF-8.") from None
    except Exception as error:  # each format's library has its own errors
        raise InputError(f"Cannot read {path.name!r} as a {kind} file: {error}") from None


def _read_parquet(path: Path, whole: bool) -> Iterator[pd.DataFrame]:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        _refuse_huge(path, file.metadata.num_rows * whole, len(file.schema_arrow))
        if whole or not file.metadata.num_rows:
            frame, stored = file.read().to_pandas(), file.schema_arrow.metadata or {}
            frame.attrs = {"definitions": json.loads(stored.get(DEFINITIONS, "{}"))}
            yield frame
            return
        for batch in file.iter_batches(1 + CELLS_AT_ONCE // len(file.schema_arrow)):
            yield batch.to_pandas(types_mapper=_same_in_every_batch)


def _same_in_every_batch(kind: pa.DataType) -> Any:
    """Otherwise a batch with a gap would turn identifiers into floats."""
    return pd.ArrowDtype(kind) if pa.types.is_integer(kind) or pa.types.is_boolean(kind) else None


def _from_frame(source: Any) -> pd.DataFrame:
    if type(source).__module__.startswith("polars"):
        source = source.lazy().collect().to_pandas()
    if not isinstance(source, pd.DataFrame):
        raise InputError(
            f"Give a pandas or Polars frame, or a path, not a {type(source).__name__}."
        )
    if levels := [name for name in source.index.names if name and name not in source.columns]:
        source = source.reset_index(levels)
    numbered = pd.api.types.is_integer_dtype(source.index) and source.index.is_unique
    return (source if numbered else source.reset_index(drop=True)).rename(columns=str)


def _header_among(rows: list[list[str]], key: str) -> int | None:
    """The first row that names `key` or, without one, the first with about the most words."""
    if key:
        names = [[*filter(None, map(fold, row))] for row in rows]
        return next((i for i, own in enumerate(names) if len(own) > 1 and fold(key) in own), None)
    worded = [sum(any(map(str.isalpha, cell)) for cell in row) for row in rows]
    least = max(2, 0.7 * max(worded, default=0))
    return next((i for i, count in enumerate(worded) if count >= least), None)


def _no_header(path: Path, key: str, rows: Iterable[list[str]]) -> InputError:
    names = [cell for cell in max(rows, key=lambda row: sum(map(bool, row)), default=[]) if cell]
    if not key:
        return InputError(f"{path.name} has no row that names its columns. Add one at the top.")
    hint = suggestion(key, names) if names else "The file is empty."
    return InputError(f"{path.name} has no column {key!r}. {hint}")


def _read_text(path: Path, key: str, whole: bool) -> Iterator[Source]:
    with unpacked(path) as file:
        start = file.read(-1 if whole else 4 * CHARACTERS_AT_ONCE)
        start += b"" if whole or b"\0" in start else file.readline()  # so as not to cut a letter
        file.seek(0)
        stream = io.TextIOWrapper(file, encoding_of(start), newline="")
        del start
        text = _next_rows(stream)
        done, end, separator, names = _header(path, key, text)
        _refuse_huge(path, 0, len(names))
        text = text[end:] or "\n"  # a table without rows still has its columns
        while text:
            frame = _parse_text(path, text, separator, names, done)
            yield Source(path.name, frame, separator=separator)
            text, done = _next_rows(stream), done + len(frame)


def _next_rows(stream: io.TextIOWrapper) -> str:
    """Whole lines, up to one that ends outside quotes."""
    lines = [stream.read(CHARACTERS_AT_ONCE) + stream.readline()]
    quotes = lines[0].count('"')
    while quotes % 2 and len(lines) < 10_000:
        lines.append(stream.readline())
        quotes += lines[-1].count('"')
    return "".join(lines)


def _header(path: Path, key: str, text: str) -> tuple[int, int, str, list[str]]:
    """Its row, where it ends in the text, the separator, and the names."""
    splits = []
    for separator in SEPARATORS:
        top = io.StringIO(text[:2_000_000], newline="")
        with suppress(csv.Error):  # under the wrong separator, a cell may never end
            rows = islice(csv.reader(top, delimiter=separator), HEADER_WITHIN)
            for row, cells in enumerate(rows, start=1):
                splits.append((row, top.tell(), separator, cells))
    splits.sort(key=lambda split: (split[0], -len(split[3])))
    if (found := _header_among([cells for *_, cells in splits], key)) is not None:
        return splits[found]
    if splits and [fold(key)] == list(map(fold, splits[0][3])):
        return splits[0]  # a table of one column
    raise _no_header(path, key, [cells for *_, cells in splits])


def _parse_text(
    path: Path, text: str, separator: str, names: list[str], before: int
) -> pd.DataFrame:
    def note_ragged(row: Any) -> str:
        if row.text.strip(SEPARATORS + " "):
            ragged.append(before + row.number)
        return "skip"

    ragged: list[int] = []
    positions = [str(position) for position in range(len(names))]
    frame = pyarrow.csv.read_csv(
        pa.py_buffer(text.encode() + b"\n" * (not text.endswith(("\n", "\r")))),
        pyarrow.csv.ReadOptions(column_names=positions, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=note_ragged,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string())),
    ).to_pandas()
    if ragged:
        raise InputError(
            f"{path.name}: {row_numbers(ragged)} must have the header's {len(names)} cells. "
            f"Remove notes and totals, and put quotes around cells that contain {separator!r}."
        )
    frame.columns, frame.index = names, frame.index + before + 1
    if len(frame) and "\n" in frame.iloc[-1, -1] and '"' not in text[-10:]:
        raise InputError(
            f"{path.name}: a quote in row {frame.index[-1]} is never closed. Close it."
        )
    return frame


def _read_excel(path: Path, key: str, sheet: str | None) -> pd.DataFrame:
    refuse_swollen_archive(path)
    with pd.ExcelFile(path, engine="calamine") as book:
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(
                f"{path.name} has no sheet {sheet!r}. {suggestion(sheet, book.sheet_names)}"
            )
        names = book.sheet_names if sheet is None else [sheet]
        sheets = pd.read_excel(book, names, header=None, dtype=str, na_filter=False)
    tops = {name: cells.head(HEADER_WITHIN).to_numpy().tolist() for name, cells in sheets.items()}
    found = {name: _header_among(top, key) for name, top in tops.items()}
    headers = {name: row for name, row in found.items() if row is not None}
    if not headers:
        raise _no_header(path, key, [row for top in tops.values() for row in top])
    if len(headers) > 1:
        raise InputError(f"{path.name} has data on {listing(headers)}. Name one with `sheet`.")
    [(name, row)] = headers.items()
    frame = sheets[name].iloc[row + 1 :]
    return frame.set_axis(tops[name][row], axis=1).set_axis(frame.index + 1)


def _read_statistical(path: Path) -> pd.DataFrame:
    import pyreadstat  # slow to import, and seldom needed

    if path.suffix.lower() == ".dta":
        frame = pyreadstat.read_dta(path, apply_value_formats=True)[0]
        # A label on a few values, such as "90 or over", does not make an age a category.
        labels = {name: own.cat.categories for name, own in frame.select_dtypes("category").items()}
        partly = [name for name, own in labels.items() if own.inferred_type != "string"]
        return frame.astype(dict.fromkeys(partly, object))
    read = pyreadstat.read_xport if path.suffix.lower() == ".xpt" else pyreadstat.read_sas7bdat
    return read(path)[0]
