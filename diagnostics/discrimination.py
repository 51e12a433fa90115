"""How well a score ranks patients: the C-statistic, its curves, and what a review would find."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Outcomes:
    """What happened to N rows. Rows that share a `cluster`, such as a patient, may be alike."""

    y: np.ndarray
    weight: np.ndarray
    cluster: np.ndarray | None = None  # codes: (N,), or a column for each way to cluster

    def __getitem__(self, rows: np.ndarray) -> Self:
        cluster = None if self.cluster is None else self.cluster[rows]
        return type(self)(self.y[rows], self.weight[rows], cluster)

    @cached_property
    def cases(self) -> np.ndarray:
        return self.y == 1

    @cached_property
    def fewer(self) -> int:
        """The number of rows with the event or without it, whichever is less."""
        return min(events := int(self.cases.sum()), len(self.y) - events)

    @cached_property
    def weighted(self) -> bool:
        return bool(np.ptp(self.weight))

    def mean(self, values: np.ndarray) -> float:
        return float(self.weight @ values / self.weight.sum())

    def standard_error(self, influence: np.ndarray, least: float = 0) -> float:
        """Of an estimate that each row moves by its `influence`, with `least` variance.

        Clusters may widen it but not narrow it, since a few of them give a noisy answer.
        """
        independent, inflation = float(influence @ influence), 1.0
        for cluster in [] if self.cluster is None else np.atleast_2d(self.cluster.T):
            sums = np.bincount(cluster, influence)
            count = max(int(np.count_nonzero(sums)), 2)
            clustered = float(sums @ sums) * count / (count - 1)
            inflation = max(inflation, clustered / (independent or 1))
        return float(np.sqrt(max(independent, least) * inflation))


def concordance(score: np.ndarray, seen: Outcomes) -> tuple[float, np.ndarray]:
    """The C-statistic, and each row's influence on it; their squares sum to DeLong's variance."""
    cases, controls = seen.cases, ~seen.cases
    case_weight, control_weight = seen.weight[cases], seen.weight[controls]
    case_weight, control_weight = (w / w.sum() for w in (case_weight, control_weight))
    # Only the cases are sorted. A control is on one of their values (odd) or between two (even).
    values, rank = np.unique(score[cases], return_inverse=True)
    below = np.searchsorted(values, others := score[controls])
    places = 2 * rank + 1, 2 * below + (np.append(values, np.nan)[below] == others)

    def beaten(place: np.ndarray, weight: np.ndarray) -> np.ndarray:
        mass = np.bincount(place, weight, 2 * len(values) + 1)
        return mass.cumsum() - mass / 2

    of_cases = beaten(places[1], control_weight)[places[0]]
    of_controls = 1 - beaten(places[0], case_weight)[places[1]]
    c, influence = float(np.clip(case_weight @ of_cases, 0, 1)), np.empty(len(score))
    for rows, weight, share in (
        (cases, case_weight, of_cases),
        (controls, control_weight, of_controls),
    ):
        influence[rows] = weight * (share - c) * np.sqrt(len(share) / max(len(share) - 1, 1))
    return c, influence


class Ranking:
    """Running totals from the highest risk down, with a step for each distinct risk."""

    def __init__(self, risk: np.ndarray, seen: Outcomes) -> None:
        order = np.argsort(-risk)
        risk, weight = risk[order], seen.weight[order] / seen.weight.mean()
        last = np.flatnonzero(np.append(risk[1:] != risk[:-1], True))
        self.threshold = np.append(1, risk[last])
        self.flagged = np.append(0, weight.cumsum()[last])
        self.found = np.append(0, (weight * seen.y[order]).cumsum()[last])
        self.n, self.events = self.flagged[-1], self.found[-1]

    @property
    def average_precision(self) -> float:
        return float(np.diff(self.found) @ (self.found[1:] / self.flagged[1:]) / self.events)

    def curve(self, points: int) -> dict[str, np.ndarray]:
        """The ROC and precision-recall curves, thinned evenly along their length."""
        length = self.found / self.events + self.flagged / self.n
        kept = np.unique(
            np.searchsorted(length, np.linspace(0, 2, points)).clip(1, len(length) - 1)
        )
        found, flagged = self.found[kept], self.flagged[kept]
        return {
            "threshold": self.threshold[kept],
            "sensitivity": found / self.events,
            "specificity": 1 - (flagged - found) / (self.n - self.events),
            "precision": found / flagged,
        }

    def review(self, patients: np.ndarray) -> dict[str, np.ndarray]:
        """What the top `patients` hold. Of patients who tie at the cut, a random share is taken."""
        found = np.interp(patients, self.flagged, self.found)
        at = np.searchsorted(self.flagged, patients).clip(max=len(self.flagged) - 1)
        return {
            "patients": patients,
            "threshold": self.threshold[at],
            "events_found": found,
            "sensitivity": found / self.events,
            "precision": found / patients,
            "lift": found / patients / (self.events / self.n),
        }

    def decisions(self, thresholds: np.ndarray) -> dict[str, np.ndarray]:
        """Net benefit (Vickers and Elkin 2006) of acting on every risk from a threshold up."""
        at = np.searchsorted(-self.threshold, -thresholds, side="right") - 1
        odds, rate = thresholds / (1 - thresholds), self.events / self.n
        benefit = (self.found[at] - (self.flagged[at] - self.found[at]) * odds) / self.n
        treat_all = rate - (1 - rate) * odds
        return {
            "threshold": thresholds,
            "net_benefit": benefit,
            "treat_all": treat_all,
            "interventions_avoided": (benefit - treat_all) / odds,
        }
