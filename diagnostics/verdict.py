"""Whether a fit can be trusted, and whether its chains have converged."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from casemix.diagnostics.convergence import convergence

ESS_NEEDED, ESS_NEEDED_ELSEWHERE = 400, 100
# The largest of hundreds of R-hats passes 1.01 by chance, so only the few leading ones must not.
R_HAT_ALLOWED, R_HAT_ALLOWED_ELSEWHERE = 1.01, 1.03
DIVERGENT_SHARE_ALLOWED = 0.001


@dataclass(frozen=True)
class Verdict:
    """`problems` withhold trust. `cautions` are for the reader to weigh."""

    problems: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)

    @property
    def trusted(self) -> bool:
        return not self.problems

    def __add__(self, other: "Verdict") -> "Verdict":
        return Verdict(self.problems + other.problems, self.cautions + other.cautions)


def element_name(variable: str, labels: Any) -> str:
    return f"{variable}[{', '.join(map(str, labels))}]"


class Mixing:
    """The convergence of every variable in a posterior.

    Conclusions rest on the variables in `leading`, which get the strict limits, and on those in
    `reported`, which are many and need the same effective sample size.
    """

    def __init__(
        self, posterior: xr.Dataset, diverging: np.ndarray, *, leading: set[str], reported: set[str]
    ) -> None:
        self.by_variable = {str(name): convergence(draws) for name, draws in posterior.items()}
        self.sample_stats = xr.Dataset({"diverging": (("chain", "draw"), diverging)})
        self.divergences = int(diverging.sum())
        self.divergent_share = self.divergences / diverging.size
        self.diverged = self.divergent_share > DIVERGENT_SHARE_ALLOWED
        self.shortfall = 1.0  # how many times as many draws the chains seem to need
        problems, cautions = [], []

        for name, found in self.by_variable.items():
            needed = ESS_NEEDED if name in leading | reported else ESS_NEEDED_ELSEWHERE
            allowed = R_HAT_ALLOWED if name in leading else R_HAT_ALLOWED_ELSEWHERE
            ess, r_hat = float(found.ess_bulk.min()), float(found.r_hat.max())
            self.shortfall = max(self.shortfall, needed / max(ess, 1), (r_hat - 1) / (allowed - 1))
            if r_hat > allowed:
                where = _where(name, found.r_hat, r_hat)
                problems.append(
                    f"The chains disagree on {where}: R-hat is {r_hat:.3f}, over {allowed}."
                )
            elif ess < needed:
                where = _where(name, found.ess_bulk, ess)
                problems.append(f"{where} has only {ess:.0f} effective draws, and needs {needed}.")
        if problems:
            problems[-1] += " Raise `draws` or `budget` under [fit], or simplify the model."

        divergent = f"{self.divergences:,} of {diverging.size:,} transitions diverged"
        if self.diverged:
            problems.append(f"{divergent}, so part of the posterior may have been missed.")
        elif self.divergences:
            cautions.append(f"{divergent}, which is within the limit of 1 in 1,000.")
        self.verdict = Verdict(problems, cautions)

        key = [found for name, found in self.by_variable.items() if name in leading | reported]
        self.summary = {
            "min_ess_bulk": min(float(found.ess_bulk.min()) for found in key),
            "max_r_hat": max(float(found.r_hat.max()) for found in self.by_variable.values()),
            "divergences": self.divergences,
        }


def _where(name: str, values: xr.DataArray, value: float) -> str:
    index = np.argwhere(values.to_numpy() == value)[0]
    return element_name(
        name, [values[dim].values[i] for dim, i in zip(values.dims, index, strict=True)]
    )
