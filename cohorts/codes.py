"""Clinical codes: one spelling for each, and whether a set's entry takes it."""

import re

import numpy as np
import pandas as pd

from casemix.data.cells import label
from casemix.data.errors import InputError

BEFORE_THE_DOT = {"icd9": 3, "icd9_procedure": 2}  # digits, whose leading zeros may have been lost
ICD = {*BEFORE_THE_DOT, "icd10", "icd10_procedure"}
SYSTEMS = {*ICD, "cpt", "ndc", "ccs", "ccs_procedure", "drug_class", "ingredient", "omop"}
NUMBER = "[0-9]{1,15}"  # which a float holds exactly
OTHER_NAMES = {
    "icd9": "9 09 90 i9 icd9 icd9cm",
    "icd10": "10 0 100 i10 icd10 icd10cm",
    "icd9_procedure": "icd9proc",
    "icd10_procedure": "icd10pcs",
    "cpt": "cpt4 hcpcs",
}


def system_named(text: str) -> str:
    """The system that a cell such as "ICD-10-CM" or "9" stands for."""
    plain = re.sub(r"[\W_]", "", text).lower()
    names = {own: [own.replace("_", ""), *OTHER_NAMES.get(own, "").split()] for own in SYSTEMS}
    return next((own for own in sorted(names) if plain in names[own]), text.strip().lower())


def normalised(system: str, codes: pd.Series, *, keep_zeros: bool = False) -> pd.Series:
    """In capitals. ICD codes lose their dots, and other whole numbers their leading zeros."""
    codes = codes.astype("str").str.strip(" '\t").str.upper()
    if system in ICD:
        for missing in range(1, BEFORE_THE_DOT.get(system, 0)):
            short = rf"^(\d{{{BEFORE_THE_DOT[system] - missing}}}(\..*)?)$"
            codes = codes.mask(codes.str.match(short), "0" * missing + codes)
        return codes.str.replace(r"[. ]", "", regex=True)
    if system == "ndc" and (dashed := codes.str.fullmatch(r"\d+-\d+-\d+")).any():
        parts = codes[dashed].str.split("-", expand=True)  # to the 5-4-2 of claims
        codes = codes.mask(
            dashed, parts[0].str.zfill(5) + parts[1].str.zfill(4) + parts[2].str.zfill(2)
        )
    return codes if keep_zeros else codes.str.replace(r"^0*(\d+?)(\.0+)?$", r"\1", regex=True)


def matches(system: str, entries: list, codes: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Which of the `codes`, as they were written, the entries take; and the entries that take none.

    An ICD code takes the codes under it. Any code that ends in * is a prefix.
    """
    if system in ICD and any(isinstance(entry, float) for entry in entries):
        raise InputError(f'Put {system} codes in quotes, as in "250.00": a number loses its zeros.')
    written = pd.Series([label(entry).replace("–", "-") for entry in entries], dtype="str")
    plain, whole = normalised(system, codes), normalised(system, codes, keep_zeros=True)
    special = written.str.contains(r"[-*]|\.[xX]+$|^[. ']*$" if system in ICD else "[-*]")
    special &= ~written.str.fullmatch(r"\d+-\d+-\d+")
    exact = normalised(system, written[~special])
    # A list may have thousands of codes, so those of one length are looked up together.
    starts = [plain.str[:n] for n in exact.str.len().unique()] if system in ICD else [plain]
    taken = np.zeros(len(plain), dtype=bool)
    for start in starts:
        taken |= start.isin(exact).to_numpy(bool)
    idle = list(written[~special][~exact.isin(pd.concat([plain, *starts]))])
    for entry in written[special]:
        own = _special(system, entry, plain, whole).to_numpy(bool)
        taken |= own
        idle += [entry] * (not own.any())
    return taken, idle


def _special(system: str, entry: str, plain: pd.Series, whole: pd.Series) -> pd.Series:
    ends = pd.Series(entry.split("-")).str.strip().str.rstrip("*")
    if system in ICD:
        ends = ends.str.replace(r"\.[xX]+$", "", regex=True)
        ends = normalised("icd10" if "*" in entry else system, ends)  # 29* has lost no zero
        low, high = ends.iloc[0], ends.iloc[-1]
        if len(ends) > 2 or not low or low[: len(high)] > high:
            raise InputError(f"The {system} entry {entry!r} is no code, and no rising range.")
        return (plain >= low) & (plain.str[: len(high)] <= high)
    if system == "ndc" and (product := re.fullmatch(r"(\d{4,5})-(\d{3,4})-?\*", entry)):
        return whole.str.zfill(11).str.startswith(product[1].zfill(5) + product[2].zfill(4))
    if len(ends) == 2 and ends.str.fullmatch(NUMBER).all() and int(ends[0]) <= int(ends[1]):
        return pd.to_numeric(plain.where(plain.str.fullmatch(NUMBER))).between(*map(int, ends))
    low, high = ends.str.upper().iloc[[0, -1]]
    shapes = {re.sub(r"\d", "0", re.sub("[A-Z]", "A", end)) for end in (low, high)}
    if len(ends) == 2 and len(shapes) == 1 and re.search(r"\d", low) and low < high:
        pairs = zip(low, high, strict=True)  # 0001F-0005F takes 0003F, but not 0003T
        like = (r"\d" if a.isdigit() else re.escape(a) if a == b else "[A-Z]" for a, b in pairs)
        return whole.str.fullmatch("".join(like)) & whole.between(low, high)
    return (
        whole.str.startswith(entry[:-1].upper()) if entry.endswith("*") else whole == entry.upper()
    )
