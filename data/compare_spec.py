"""The ``[compare]`` table of a study: which other models to fit to the same data."""

from itertools import product
from typing import Annotated

from pydantic import BeforeValidator

from casemix.data.errors import InputError, suggestion
from casemix.data.factor_spec import Factor, FactorSpec, Serial
from casemix.data.spec import Spec, as_list

MOST_MODELS = 24


class CompareSpec(Spec):
    """Every entry of `serial` is tried with every entry of `factors`."""

    serial: Annotated[list[Serial | dict[str, Serial]], BeforeValidator(as_list)] = []
    factors: Annotated[list[int | dict[str, Factor]], BeforeValidator(as_list)] = []
    refit: bool = False

    def candidates[Model: FactorSpec](self, model: Model) -> dict[str, Model]:
        """By name. The study's own model comes first."""
        sets = [_factors(model, entry) for entry in self.factors] or [model.factors]
        known = {name for factors in sets for name in factors}
        for name in (n for entry in self.serial if isinstance(entry, dict) for n in entry):
            if name not in known:
                raise InputError(f"serial: there is no factor {name!r}. {suggestion(name, known)}")
        found = [model.factors]
        for factors, serial in product(sets, self.serial or [{}]):
            kinds = serial if isinstance(serial, dict) else dict.fromkeys(factors, serial)
            changed = {
                name: Factor(signs=factor.signs, serial=kinds.get(name, factor.serial))
                for name, factor in factors.items()
            }
            found += [changed] * (changed not in found)
        if not 1 < len(found) <= MOST_MODELS:
            raise InputError(
                f"A comparison takes 2 to {MOST_MODELS} models, and this has {len(found)}. List "
                'others, as in serial = ["independent", "markov"] or factors = [1, 2].'
            )
        models: dict[str, Model] = {}
        for factors in found:
            name = _name(factors, counted=bool(self.factors))
            name += f" ({len(models) + 1})" * (name in models)
            models[name] = model.changed(factors=factors)
        return models


def _factors(model: FactorSpec, entry: int | dict[str, Factor]) -> dict[str, Factor]:
    """For a number n, the first n - 1 factors, and the others merged into one."""
    if isinstance(entry, dict):
        return entry
    names = list(model.factors)
    if not 1 <= entry <= len(names):
        raise InputError(
            f"factors: the study declares {len(names)}, so a number is from 1 to that. For more, "
            "give a table of factors with their signs in its place."
        )
    merged = [model.factors[name] for name in names[entry - 1 :]]
    signs = {measure: sign for factor in merged[::-1] for measure, sign in factor.signs.items()}
    kept = {name: model.factors[name] for name in names[: entry - 1]}
    return kept | {" + ".join(names[entry - 1 :]): Factor(signs=signs, serial=merged[0].serial)}


def _name(factors: dict[str, Factor], *, counted: bool) -> str:
    kinds = {factor.serial for factor in factors.values()}
    each = ", ".join(f"{name} {factor.serial}" for name, factor in factors.items())
    count = f"{len(factors)} factor{'s' * (len(factors) > 1)}, " * counted
    return count + (kinds.pop() if len(kinds) == 1 else each)
