"""Who is in the cohort, and on which day: at a landmark, or by the paper's design."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

from casemix.cohorts import sql
from casemix.cohorts.engines import Engine
from casemix.cohorts.features import Features, Index
from casemix.cohorts.spec import CohortSpec

DAYS_IN_A_STUDY = 65_536
DEATH_DATE_SLACK = 31  # days; many sources put a death on the first of its month


@dataclass
class Design:
    """`attrition` has a row for each step at each date, with the patients who are left."""

    engine: Engine
    spec: CohortSpec
    features: Features
    attrition: list[dict] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.patients, self.events = self.features.patients, self.features.events
        self.held_out = f"draw % 10000 < {round(10_000 * self.spec.validation)}"
        self._traits = "".join(f", v.{column}" for column in self.patients.traits.values())

    def count(
        self, rows: str, steps: Mapping[str, str], when: date | None, *, nested: bool = True
    ) -> None:
        """The rows that meet each condition and, if the steps are `nested`, all those before it."""
        conditions = list(steps.values())
        if nested:
            conditions = [sql.every(conditions[: n + 1]) for n in range(len(conditions))]
        sums = ", ".join(
            f"COUNT(CASE WHEN {c} THEN 1 END) AS n{n}" for n, c in enumerate(conditions)
        )
        found = self.engine.frame(
            f"SELECT {sql.flag(self.held_out)} AS held, {sums} FROM {rows} GROUP BY 1"
        )
        counts = found.astype(int).set_index("held").reindex([0, 1], fill_value=0)
        for step, (_, own) in zip(steps, counts.items(), strict=True):
            self.attrition.append(
                {"index_date": when, "step": step, "development": own[0], "validation": own[1]}
            )

    def at_landmark(self, when: date) -> Index:
        """Every rule reads only what was known by that day."""
        spec, t = self.spec, sql.day(when)
        steps = {"In the patients' table": f"known <= {t} AND until > {t}"} | self._sound_record()
        steps["Alive, and not left"] = sql.every(
            [
                f"COALESCE(death_known, {sql.NEVER}) > {t}",
                f"COALESCE(gone, {sql.NEVER}) >= {t}",
                f"COALESCE(joined, {sql.ALWAYS}) <= {t}",
            ]
        )
        steps |= self._of_age(str(t), str(t))
        index = self._at_risk(steps, t, spec.baseline_days, when)

        steps, days = {}, max(spec.active_days, 60_000 * bool(spec.history_days))
        if spec.active_days and not self._risk_implies_use():
            steps[f"Used care in the last {spec.active_days} days"] = (
                f"last_day > t - {spec.active_days}"
            )
        if spec.history_days:
            steps[f"Has {spec.history_days} days of history"] = (
                f"COALESCE(joined, first_day) <= t - {spec.history_days}"
            )
        if not steps:
            return index
        used = self._with_uses(index, days)
        self.count(used, steps, when)
        return self._narrowed(
            index, f"SELECT * FROM {used} WHERE {sql.every(steps.values())}", used
        )

    def by_the_paper(self) -> Index:
        """Each step reads the whole study period, and so looks beyond the index date."""
        spec, start, end = self.spec, sql.day(self.spec.start), sql.day(self.spec.end)
        steps = {"In the patients' table": f"until = {sql.NEVER}"} | self._sound_record()
        steps["Alive in the study period"] = f"COALESCE(death, {sql.NEVER}) >= {start}"
        steps |= self._of_age(f"LEAST(COALESCE(death, {end}), {end})", str(start))
        index = self._at_risk(steps, end, end - start + 1, None)

        used = self._with_uses(index, end - start + 1)
        day = f"(e.day - {start})"  # it rides in the low digits of the least random number
        order = f"{sql.scrambled('i.draw', day)} * {DAYS_IN_A_STUDY} + {day}"
        before, after = spec.baseline_days, spec.outcome.days
        drawn = f"""SELECT i.id, i.draw, i.born,
                CAST(MIN({order}) % {DAYS_IN_A_STUDY} + {start} AS INT) AS t
            FROM {self.events.uses} AS e JOIN {used} AS i ON i.id = e.id
            WHERE e.day BETWEEN i.first_day + {before} AND i.last_day - {after}
                AND e.day BETWEEN {start + before} AND {end - after} AND e.known <= {end}
            GROUP BY i.id, i.draw, i.born"""
        chosen = self._narrowed(
            index,
            f"""SELECT d.*, COALESCE(v.birth, u.birth) AS birth, u.death{self._traits}
            FROM ({drawn}) AS d JOIN {used} AS u ON u.id = d.id
            LEFT JOIN {self.patients.versions} AS v
                ON v.id = d.id AND v.known <= d.t AND v.until > d.t""",
            used,
        )
        step = f"Has a day of use with {before} days before, {after} after"
        self.count(chosen.table, {step: "TRUE"}, None)
        return Index(chosen.table, start + before, end - after)

    def _risk_implies_use(self) -> bool:
        """Whether being at risk takes a recent use of care, which saves a pass over every row."""
        return bool(self.spec.at_risk) and all(
            (rule.any or rule.count or rule.days_with or rule.distinct)
            and ((rule.at_least or 0) > 0 or not rule.thresholds)
            and (rule.days or self.spec.baseline_days) <= self.spec.active_days
            and all(table.spec.is_use for table in self.events.with_any([rule.subject]))
            for rule in self.spec.at_risk
        )

    def _sound_record(self) -> dict[str, str]:
        listed = self.spec.patients and (self.spec.patients.keep or self.spec.patients.drop)
        return {"Has a usable record": "faulty = 0"} | (
            {"Meets `keep` and `drop`": "wanted = 1"} if listed else {}
        )

    def _of_age(self, old_enough_on: str, young_enough_on: str) -> dict[str, str]:
        low, high = self.spec.min_age, self.spec.max_age
        steps = (
            {f"Aged {low} or more": f"{sql.age('birth', old_enough_on)} >= {low}"} if low else {}
        )
        if high is not None:
            steps[f"Aged {high} or less"] = f"{sql.age('birth', young_enough_on)} <= {high}"
        return steps

    def _at_risk(self, steps: dict[str, str], t: int, days: int, when: date | None) -> Index:
        versions = f"{self.patients.versions} AS v"
        self.count(versions, steps, when)
        query = f"""SELECT id, draw, {t} AS t, born, birth, death, joined{self._traits}
            FROM {versions} WHERE {sql.every(steps.values())}"""
        if not self.spec.at_risk:
            return Index(self.engine.keep("eligible", query), t, t)
        rules = {f"rule_{n}": rule for n, rule in enumerate(self.spec.at_risk)}
        values, rows = self.features.select(Index(f"({query})", t, t), rules, days)
        meets = sql.either(f"{value} = 1" for value in values.values())
        table = self.engine.keep("at_risk", f"SELECT i.* FROM {rows} WHERE {meets}")
        self.count(table, {"At risk": "TRUE"}, when)
        return Index(table, t, t)

    def _with_uses(self, index: Index, days: int) -> str:
        """The index, with each patient's first and last day of use in the window."""
        window = self.features.window(index, self.events.uses, days)
        return self.engine.keep(
            "users",
            f"""SELECT i.*, first_day, last_day FROM {index.table} AS i LEFT JOIN (
                SELECT id, MIN(day) AS first_day, MAX(day) AS last_day FROM {window} GROUP BY id
            ) AS u ON u.id = i.id""",
        )

    def _narrowed(self, index: Index, query: str, used: str) -> Index:
        table = self.engine.keep("cohort", query)
        for spent in (index.table, used):
            self.engine.drop(spent)
        return index._replace(table=table)

    def followed_up(self, index: Index, when: date | None) -> Index:
        """With each patient's `outcome`. A death ends follow-up, and removes nobody."""
        outcome = self.spec.outcome
        ends = f"i.t + {outcome.days}"
        followed_to = f"LEAST({ends}, COALESCE(i.death, {sql.NEVER}))"
        table = self.engine.keep(
            "followed",
            f"""SELECT i.*, {sql.flag("o.id IS NOT NULL")} AS outcome,
                {sql.flag(f"o.id IS NULL AND i.death <= {ends}")} AS died,
                {sql.flag(f"o.id IS NULL AND v.gone < {followed_to}")} AS lost
            FROM {index.table} AS i LEFT JOIN (
                SELECT DISTINCT i.id FROM {self.events.found([outcome.events])} AS e
                JOIN {index.table} AS i ON i.id = e.id WHERE e.day > i.t AND e.day <= {ends}
                    AND e.day <= COALESCE(i.death + {DEATH_DATE_SLACK}, {sql.NEVER})
            ) AS o ON o.id = i.id LEFT JOIN (
                SELECT id, known, until, gone FROM {self.patients.versions} AS v
                    WHERE gone IS NOT NULL
            ) AS v ON v.id = i.id AND v.known <= {ends} AND v.until > {ends}""",
        )
        self.engine.drop(index.table)
        if self.spec.leavers == "drop":
            table = f"(SELECT * FROM {table} WHERE lost = 0)"
            self.count(f"{table} AS f", {"Did not leave during follow-up": "TRUE"}, when)
        fates = {
            "Of them, died with no event": "died = 1",
            "Of them, left with no event": "lost = 1",
        }
        self.count(
            f"{table} AS f", fates | {"Of them, had the outcome": "outcome = 1"}, when, nested=False
        )
        return index._replace(table=table)
