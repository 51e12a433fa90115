"""A table's column of codes: its distinct values, and the system of each."""

from dataclasses import dataclass

import pandas as pd

from casemix.cohorts import sql
from casemix.cohorts.codes import ICD, SYSTEMS, system_named
from casemix.cohorts.sources import Source
from casemix.cohorts.spec import EventsSpec
from casemix.data.cells import spellings
from casemix.data.errors import InputError, listing


@dataclass
class CodeColumn:
    principal: bool
    key: str  # SQL for the code
    version: str | None  # SQL for its system, where rows differ in that
    codes: pd.DataFrame  # raw, version, n, system and written, indexed by each code's number


def code_column(source: Source, spec: EventsSpec, day: str, system: str, name: str) -> CodeColumn:
    """`day` is SQL for a row's date, which may decide between ICD-9 and ICD-10."""
    version, principal = None, name == spec.codes[system][0]
    key = source.raw(name) if source.is_integer(name) else f"CAST({source.raw(name)} AS TEXT)"
    if system == "icd" and spec.system_column:
        version = f"COALESCE({source.text(spec.system_column)}, '')"
    elif system == "icd":
        version = f"CASE WHEN {day} < {sql.day(spec.icd10_from)} THEN '9' ELSE '10' END"
    codes = source.distinct(name, raw=key, **{"version": version} if version else {})
    codes = codes.assign(system=system, written=codes["raw"].astype("str").str.strip())
    gaps = ["", *(form for code in spec.missing for form in spellings(code))]
    codes = codes[~codes["written"].str.lower().isin(gaps)]
    if version:
        named = {text: system_named(text) for text in codes["version"].unique()}
        codes["system"] = codes["version"].astype("str").map(named)
        odd = [text for text, own in named.items() if text and own not in SYSTEMS]
        if odd and not source.is_omop:
            raise InputError(
                f"Column {spec.system_column!r} of the table {source.label!r} has {listing(odd)}, "
                'which names no system. Write 9 or 10, or "ICD9CM" or "ICD10CM".'
            )
    where, icd = f"Column {name!r} of the table {source.label!r}", codes["system"].isin(ICD)
    if icd.any() and source.is_number(name):
        raise InputError(
            f"{where} holds ICD codes as numbers, which lose their zeros: 038.9 would be read "
            "as 389. Store it as text."
        )
    several = codes["written"][icd & codes["written"].str.contains(r"\w\w[;,|/] ?\w\w")]
    if len(several):
        raise InputError(
            f"{where} has several codes in a cell: {listing(several, 3)}. Give each a column "
            "or a row."
        )
    # Such as NA or NULL. Some procedures' codes are all letters.
    words = icd & (codes["system"] != "icd10_procedure") & ~codes["written"].str.contains("[0-9]")
    if words.any():
        source.cautions.append(
            f"{where} has {listing(codes['written'][words])}, which count as no code."
        )
    return CodeColumn(principal, key, version, codes[~words])
