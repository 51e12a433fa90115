"""The patients' table as versions: each is what was known of a patient from one day to another."""

from dataclasses import dataclass

from casemix.cohorts import sql
from casemix.cohorts.faults import CURES, Fault, Faults
from casemix.cohorts.sources import Source
from casemix.cohorts.spec import Feature, PatientsSpec

SHOWN = "(shown)"  # the label of a feature that is only for display
HALF_A_YEAR = 183  # a birth that is only a year is put on 1 July


@dataclass(frozen=True)
class Patients:
    """`versions` has id, draw, known, until, faulty, wanted, birth, born (its earliest possible
    day), death, death_known, joined, gone, and a column for each of the `traits`."""

    versions: str
    people: str  # id, draw and born, once for each patient
    traits: dict[str, str]  # the column of `versions` for each feature, by `trait_key`
    has_birth: bool


def trait_key(feature: Feature) -> str:
    return repr((feature.patient, feature.among, bool(feature.thresholds), feature.label == SHOWN))


def _trait(source: Source, feature: Feature) -> str:
    name = feature.subject
    if feature.among:
        listed = sql.flag(source.among(name, feature.among))
        return f"CASE WHEN {source.text(name)} IS NOT NULL THEN {listed} END"
    return source.number(name) if feature.thresholds else source.cell(name)


def load_patients(
    source: Source,
    spec: PatientsSpec,
    identifier: str,
    features: list[Feature],
    as_of: int,
    seed: int,
    faults: Faults,
) -> Patients:
    """Features that are only `SHOWN`, `as_of` a day, have no say in who is included."""
    engine = source.engine
    names = {"birth": spec.birth, "death": spec.death, "joined": spec.joined, "gone": spec.left}
    dates = {
        key: source.day(name, year_as="07-01" * (key == "birth")) for key, name in names.items()
    }
    # What a year's row says of that year is known only when the year is over.
    stamp = spec.known or spec.year
    known = source.day(stamp, year_as="12-31") if stamp else str(sql.ALWAYS)
    asked = {trait_key(feature): feature for feature in features if feature.patient}
    traits = {f"trait_{n}": _trait(source, feature) for n, feature in enumerate(asked.values())}

    unusable = [Fault("no patient", source.patient, f"{identifier} IS NULL", "NULL")]
    unusable += [source.unreadable(name, dates[key], "date") for key, name in names.items()]
    for name, value in [(stamp, known), (spec.birth, dates["birth"])]:
        if name:
            unusable += [
                Fault("no date", name, f"{value} IS NULL", source.text(name), CURES["date"])
            ]
    born = dates["birth"]
    if spec.birth and not source.is_date(spec.birth):
        born += f" - {HALF_A_YEAR} * {sql.flag(f'LENGTH({source.text(spec.birth)}) < 7')}"
    if spec.birth and spec.death:
        early, cell = f"COALESCE({dates['death']} < {born}, FALSE)", source.text(spec.death)
        unusable += [Fault("a death before birth", spec.death, early, cell, CURES["date"])]
    unread = [
        source.unreadable(feature.subject, value, "number", "left blank")
        for feature, value in zip(asked.values(), traits.values(), strict=True)
    ]
    total = int(engine.frame(f"SELECT COUNT(*) AS n FROM {source.relation} AS s")["n"].iloc[0])
    faults.find(source.label, source.rows, identifier, total, unusable + unread)

    columns = {"faulty": sql.flag(sql.either(fault.condition for fault in unusable))}
    columns |= {"wanted": sql.flag(source.wanted)} | dates | traits
    columns["born"] = f"COALESCE({born}, {sql.ALWAYS})"
    rows = engine.keep(
        "patient_rows",
        f"""SELECT {identifier} AS id, {sql.seeded_draw(identifier, seed)} AS draw,
            COALESCE({known}, {sql.NEVER}) AS known,
            {", ".join(f"{value} AS {name}" for name, value in columns.items())}
        FROM {source.rows} WHERE {identifier} IS NOT NULL""",
    )
    displayed = [name for name, f in zip(traits, asked.values(), strict=True) if f.label == SHOWN]
    rows = _without_duplicates(source, rows, list(columns), displayed, total, faults)

    seen = "CASE WHEN death < known THEN known ELSE death END" if spec.known else "death"
    own = {"until": str(sql.NEVER), "death": "death", "death_known": "death"}
    if stamp:
        own = {
            "until": f"COALESCE(LEAD(known) OVER (PARTITION BY id ORDER BY known), {sql.NEVER})",
            "death": "MIN(death) OVER (PARTITION BY id)",
            "death_known": f"MIN({seen}) OVER (PARTITION BY id)",
        }
    if spec.year and not spec.known:
        # This year's row is not known yet, but its leaving counts from its date, as a death does;
        # and a dashboard must show who the provider is now.
        following = "OVER (PARTITION BY id ORDER BY known)"
        own["gone"] = f"COALESCE(gone, LEAD(gone) {following})"
        begun = f"LEAD(known) {following} - 365 <= {as_of}"
        own |= {n: f"CASE WHEN {begun} THEN LEAD({n}) {following} ELSE {n} END" for n in displayed}
    query = f"""SELECT id, draw, known, {", ".join(name for name in columns if name not in own)},
        {", ".join(f"{value} AS {name}" for name, value in own.items())} FROM {rows} AS r"""
    versions = people = f"({query})"
    if stamp:
        versions = engine.keep("patient_versions", query)
        people = engine.keep(
            "patients", f"SELECT id, draw, MIN(born) AS born FROM {versions} GROUP BY id, draw"
        )
    return Patients(versions, people, dict(zip(asked, traits, strict=True)), bool(spec.birth))


def _without_duplicates(
    source: Source, rows: str, columns: list[str], displayed: list[str], total: int, faults: Faults
) -> str:
    """Rows that agree become one. Where they disagree, that version of the patient is faulty."""
    engine = source.engine
    repeated = engine.keep(
        "repeated",
        f"""SELECT id, known, MAX(wanted) AS best FROM {rows}
        GROUP BY id, known HAVING COUNT(*) > 1""",
    )
    if engine.frame(f"SELECT id FROM {repeated} LIMIT 1").empty:
        return rows
    differ = sql.either(
        f"MIN({c}) <> MAX({c}) OR COUNT({c}) NOT IN (0, COUNT(*))"
        for c in columns
        if c not in displayed
    )
    merged = engine.keep(
        "merged",
        f"""SELECT id, draw, known, {sql.flag(differ)} AS differ, COUNT(*) AS copies,
            {", ".join(f"MAX({c}) AS {c}" for c in columns)}
        FROM {rows} JOIN {repeated} USING (id, known) WHERE wanted = best
        GROUP BY id, draw, known""",
    )
    cure = (
        "If a patient has a row for each year or each change, name its column in `year` or `known`."
    )
    found = [
        Fault(
            "a patient whose rows disagree",
            source.patient,
            "wanted = 1 AND differ = 1",
            "NULL",
            cure,
        ),
        Fault(
            "a patient who is repeated",
            source.patient,
            "wanted = 1 AND copies > 1",
            "NULL",
            "",
            "counted once",
        ),
    ]
    faults.find(source.label, merged, "id", total, found)
    rest = ", ".join(c for c in columns if c != "faulty")
    return engine.keep(
        "distinct_patients",
        f"""SELECT id, draw, known, faulty, {rest} FROM {rows} AS r WHERE NOT EXISTS (
            SELECT 1 FROM {repeated} AS d WHERE d.id = r.id AND d.known = r.known)
        UNION ALL SELECT id, draw, known, GREATEST(faulty, differ), {rest} FROM {merged}""",
    )
