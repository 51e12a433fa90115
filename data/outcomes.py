"""Read patients' outcomes, and find what the within-unit model cannot describe."""

from itertools import combinations

import numpy as np

from casemix.data.errors import InputError, listing
from casemix.data.factor_spec import Outcomes
from casemix.data.panel import Misfit
from casemix.data.table import Table

NESTED = 0.01  # share of the overlap that chance would give, below which a cell counts as empty


def read_outcomes(table: Table, groups: list[Outcomes]) -> dict[str, np.ndarray]:
    """Every outcome, NaN where unknown or behind its gate. Rows without any are set aside."""
    for group in groups:
        if group.exposure:
            counted = np.any([~table.blank(name) for name in group.count], axis=0)
            table.require(group.exposure, where=counted)

    outcomes = {}
    for group in groups:
        read = table.binary if group.binary else table.counts if group.count else table.numbers
        for name in group.names:
            outcomes[name] = _behind_gates(table, group, name, read(name))
            if group.exposure:
                unexposed = table.amounts(group.exposure) == 0
                cure = f"Correct the count or {group.exposure!r}."
                table.refuse(
                    unexposed & (outcomes[name] > 0), name, "events without exposure", cure
                )
                if count := (unexposed & (outcomes[name] == 0)).sum():
                    table.notes.append(
                        f"{count:,} values of {name} with no exposure were not used."
                    )
                outcomes[name] = np.where(unexposed, np.nan, outcomes[name])

    useless = np.all([np.isnan(values) for values in outcomes.values()], axis=0)
    table.remove(useless, "no outcome recorded")
    return {name: values[~useless] for name, values in outcomes.items()}


def read_exposures(table: Table, groups: list[Outcomes]) -> dict[str, np.ndarray]:
    return {
        name: table.amounts(group.exposure) if group.exposure else np.ones(len(table))
        for group in groups
        for name in group.count
    }


def refuse_redundant(
    outcomes: dict[str, np.ndarray], groups: list[Outcomes], casemix: np.ndarray
) -> None:
    """Refuse an outcome that says nothing, or nothing of its own."""
    for name, values in outcomes.items():
        if len(known := values[~np.isnan(values)]) == 0 or known.min() == known.max():
            raise InputError(f"The outcome {name!r} never varies, so it says nothing. Remove it.")
    _refuse_nested({name: outcomes[name] for group in groups for name in group.binary}, casemix)
    for group in groups:
        _refuse_collinear({name: outcomes[name] for name in group.continuous})


def _behind_gates(table: Table, group: Outcomes, name: str, values: np.ndarray) -> np.ndarray:
    is_open = np.ones(len(table), dtype=bool)
    for gate, opens_at in group.gates.items():
        closed = table.binary(gate) != opens_at
        is_open &= ~closed
        if group.behind_gate == "refuse":
            cure = 'Empty those cells, or add behind_gate = "ignore" to these outcomes.'
            fault = f"a value behind a closed gate ({gate!r} is not {opens_at})"
            table.refuse(closed & ~np.isnan(values), name, fault, cure)
    if count := (~is_open & ~np.isnan(values)).sum():
        table.notes.append(f"{count:,} values of {name} behind a closed gate were not used.")
    if count := (is_open & np.isnan(values)).sum():
        table.notes.append(
            f"{name} is unknown for {count:,} of {is_open.sum():,} patients, and is taken to be "
            "missing at random."
        )
    return np.where(is_open, values, np.nan)


def two_by_two(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    both = 2 * first + second
    return np.bincount(both[~np.isnan(both)].astype(int), minlength=4).reshape(2, 2)


def _by_chance(first: np.ndarray, second: np.ndarray, casemix: np.ndarray) -> np.ndarray:
    """The two-by-two table of outcomes that are independent among patients of like risks."""
    known = ~np.isnan(first + second)
    x, pair = casemix[known] - casemix[known].mean(0), np.array([first[known], second[known]])
    risks = (x @ np.linalg.lstsq(x.T @ x, x.T @ pair.T)[0]).T
    bands = [np.searchsorted(np.quantile(risk, np.arange(1, 10) / 10), risk) for risk in risks]
    like = 10 * bands[0] + bands[1]
    rows, columns = (np.array([np.bincount(like, 1 - y), np.bincount(like, y)]) for y in pair)
    return rows / np.bincount(like).clip(1) @ columns.T


def _refuse_nested(binary: dict[str, np.ndarray], casemix: np.ndarray) -> None:
    """One event counted twice would pass for agreement between two measures."""
    for first, second in combinations(binary, 2):
        counts = two_by_two(binary[first], binary[second])
        chance = np.outer(counts.sum(1), counts.sum(0)) / max(counts.sum(), 1)
        for a, b in np.argwhere((counts <= NESTED * chance) & (chance >= 20)):
            if _by_chance(binary[first], binary[second], casemix)[a, b] < 3:
                continue  # the casemix alone keeps them apart
            raise InputError(
                f"The outcomes {first!r} and {second!r} are nested: {counts[a, b]} patients have "
                f"{first} = {a} with {second} = {b}, where chance would give {chance[a, b]:,.0f}. "
                f"Keep one, or put {second!r} in its own [[outcomes]] with "
                f'given = {{ {first} = {1 - a} }} and behind_gate = "ignore".'
            )


def _refuse_collinear(block: dict[str, np.ndarray]) -> None:
    if len(block) < 2:
        return
    values = np.array(list(block.values()))
    complete = values[:, ~np.isnan(values).any(0)]
    testable = complete.shape[1] > 5 * len(block) and complete.std(1).all()
    if testable and np.linalg.eigvalsh(np.corrcoef(complete))[0] < 1e-8:
        raise InputError(f"One of the outcomes {listing(block)} follows from the rest. Remove it.")


def heavy_tails(name: str, residual: np.ndarray, rows: np.ndarray) -> list[Misfit]:
    """A continuous outcome that is far from normal, from its residuals (0 where unknown)."""
    squares = residual**2
    count, worst = np.count_nonzero(squares), squares.argmax()
    if count >= 100 and squares[worst] > squares.sum() / 2:
        message = (
            f"Gross misfit: the value of {name} in row {rows[worst]} is further from the rest "
            "than all the others together. Correct it, list it under `missing`, or take logarithms."
        )
        return [Misfit(message, gross=True)]
    if (kurtosis := count * (squares @ squares) / squares.sum() ** 2) > 20:
        message = (
            f"{name} is far from normal (kurtosis {kurtosis:.0f}), so a few patients sway their "
            "units' results. Its logarithm may fit better."
        )
        return [Misfit(message, gross=False)]
    return []


def unmodelled_dependence(
    groups: list[Outcomes], residuals: dict[str, np.ndarray], noise_share: dict[str, float]
) -> list[Misfit]:
    """Outcomes that go together within patients, although the model takes them as independent.

    Their cells' noise is then correlated too, and would pass for a factor in proportion to
    the share of noise in those cells' results.
    """
    home = {name: group for group in groups for name in group.names}
    misfits = []
    for first, second in combinations(residuals, 2):
        products = residuals[first] * residuals[second]
        scale = np.linalg.norm(residuals[first]) * np.linalg.norm(residuals[second])
        group, total = home[first], products.sum()
        modelled = group is home[second] and (group.continuous or (group.binary and total > 0))
        if modelled or abs(total) <= 4 * np.linalg.norm(products):
            continue
        spurious = abs(total) / scale * np.sqrt(noise_share[first] * noise_share[second])
        if spurious > 0.05:
            message = (
                f"{first} and {second} are correlated within patients (r = {total / scale:.2f}), "
                "which this model does not allow for and may mistake for quality. Outcomes of one "
                "kind belong in one [[outcomes]] group, binary ones coded to go together."
            )
            misfits.append(Misfit(message, gross=spurious > 0.25))
    return misfits
