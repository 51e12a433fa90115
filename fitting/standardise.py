"""The standard ways to compare units on one outcome, each from its own regression."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import orth
from scipy.optimize import nnls
from scipy.special import ndtri

from casemix.data.regression import Regression
from casemix.diagnostics import smr
from casemix.diagnostics.coefficients import wald_table
from casemix.diagnostics.count_laws import Exact, count_laws, exact_tests, poisson_binomial_laws
from casemix.diagnostics.intervals import Z
from casemix.fitting.glm import (
    FAR,
    Fitted,
    RandomIntercept,
    Rows,
    effect_errors,
    fit_glm,
    fit_random_intercept,
)
from casemix.fitting.indirect import Indirect, with_unit_terms

FEWEST_RATED = 25  # patients, as on Hospital Compare


@dataclass(frozen=True)
class Method:
    """Columns with a row for each unit, keys for the summary, and whether the fit converged."""

    columns: pd.DataFrame
    summary: dict[str, Any]
    converged: bool = True

    def unless_failed(self) -> "Method":
        """With nothing but blanks if it did not converge."""
        if self.converged:
            return self
        blank = {c: "not fitted" if c.endswith("flag") else np.nan for c in self.columns}
        return Method(self.columns.assign(**blank), dict.fromkeys(self.summary), converged=False)


class Standardised:
    """Each method is fitted when it is first asked for."""

    def __init__(self, data: Regression) -> None:
        self.data, self.indirect = data, Indirect(data)
        self.observed, self.expected = self.indirect.observed, self.indirect.expected

    def _flag(self, high: Any, low: Any) -> np.ndarray:
        flag = smr.flag(high, low, higher_is_better=self.data.higher_is_better)
        return smr.unless_alone(flag, self._peers)

    @cached_property
    def _peers(self) -> np.ndarray:
        """A unit that the formula's terms single out is in a group of its own."""
        group, constant = pd.factorize(self.data.peers)[0], ~self.indirect.varies_within
        if not constant[1 : len(self.data.x)].any():
            return group
        leverage = (orth(self.indirect.rows.x[:, self.data.starts][constant].T) ** 2).sum(1)
        return np.where(leverage > 1 - 1e-8, -1 - np.arange(len(group)), group)

    def _exact(self, means: np.ndarray) -> Exact:
        if self.data.family == "binary":
            return exact_tests(poisson_binomial_laws(means, self.data.n), self.observed)
        expected = self.data.by_unit(means).clip(1e-12)
        return exact_tests(count_laws(expected, self.dispersion), self.observed)

    @cached_property
    def _fixed(self) -> Fitted:
        rows, beta, free = self.indirect.rows, self.indirect.beta, self.indirect.varies_within
        return fit_glm(rows, beta, free=free, fixed_effects=True, tolerance=1e-5)

    @cached_property
    def dispersion(self) -> np.ndarray:
        """Each unit's variance over a Poisson's. Patients' counts nearly always vary more.

        A patient's variance is taken as mean · (1 + a + b · mean), from residuals within units.
        """
        data, means = self.data, self.indirect.means.clip(1e-12)
        if data.family != "count":
            return np.ones(len(data.n))
        share = means / data.by_unit(means).repeat(data.n)
        residual = data.y - share * self.observed.repeat(data.n)
        # Given a unit's total, Poisson counts are multinomial, with this variance.
        poisson = share * (1 - share) * self.observed.repeat(data.n)
        terms = np.array([poisson, poisson * means]) / means
        excess = (residual**2 - poisson) / means
        (a, b), _ = nnls(terms @ terms.T + 1e-9 * np.eye(2), terms @ excess)
        # That gives only the shape. Where an event ends the exposure, as a death does, the events
        # have tiny means to divide by, and only the plain sum of squares is right.
        level = max(0, excess @ means) / ((a * terms[0] + b * terms[1]) @ means + 1e-12)
        return 1 + level * (a + b * data.by_unit(means**2) / data.by_unit(means))

    @cached_property
    def _mean_dispersion(self) -> float:
        return float(np.average(self.dispersion, weights=self.expected))

    @cached_property
    def variance(self) -> np.ndarray:
        """Of each unit's observed total, were it an average unit."""
        data = self.data
        if data.family != "continuous":
            return (self.dispersion * self.indirect.fitted.sums.information).clip(1e-12)
        difference = (self.observed - self.expected) / data.n
        within = data.y - self.indirect.means - difference.repeat(data.n)
        # Amounts such as days vary more among the patients who are expected to have more.
        powers = np.vander((self.indirect.means - data.y.mean()) / data.y.std(), 3)
        square = (powers @ np.linalg.lstsq(powers, within**2)[0]).clip(within.var() / 10)
        return data.by_unit(square) * len(within) / (len(within) - len(data.n))

    def ratios(self) -> Method:
        data, observed, means = self.data, self.observed, self.indirect.means
        table = pd.DataFrame(
            {"unit": data.units, "n": data.n, "observed": observed, "expected": self.expected}
        )
        if data.family == "continuous":
            return self._differences(table)
        expected, exact = self.expected.clip(1e-12), self._exact(means)
        ratios, limits, spread = smr.ratio_table(
            observed, expected, self.variance, self.dispersion, exact, self._flag
        )
        ratio = observed / expected
        if data.family == "binary":  # pooled within units, as in an analysis of variance
            squares = data.by_unit((data.y - ratio.repeat(data.n) * means) ** 2)
            size, noise = data.n, squares @ (data.n / expected) ** 2 / (data.n - 1).sum()
        else:  # patients differ in exposure, so their number is no measure of size
            size, noise = expected, self.dispersion.mean()
        overall, reliability = smr.reliability(ratio, size, noise)
        table = table.join(ratios).assign(
            scaled_difference=(ratio - 1) / np.sqrt(data.n), reliability=reliability
        )
        summary = spread | {"dispersion": self._mean_dispersion, "reliability": overall}
        summary["slopes_corrected"] = self.indirect.corrected
        return Method(table.join(limits), summary, self.indirect.fitted.converged)

    def mean_residuals(self) -> tuple[np.ndarray, np.ndarray]:
        """Each unit's, and its standard error."""
        return (self.observed - self.expected) / self.data.n, np.sqrt(self.variance) / self.data.n

    def _differences(self, table: pd.DataFrame) -> Method:
        """A continuous outcome has no ratio, so its funnel is of mean residuals."""
        difference, se = self.mean_residuals()
        tau_squared, spread = smr.widening(difference, se)
        z = difference / np.sqrt(se**2 + np.where(difference > 0, tau_squared[1], tau_squared[-1]))
        table[["smr", "smr_lower", "smr_upper"]] = np.nan
        table = table.assign(
            flag=self._flag(z > ndtri(0.999), z < ndtri(0.001)), difference=difference
        )
        return Method(table, spread)

    def fixed_effects(self) -> Method:
        """Tests against the overall rate, with the casemix coefficients of the fixed-effect fit."""
        rows, fixed = self.indirect.rows, self._fixed
        average = fit_glm(rows, fixed.beta, free=~self.indirect.varies_within)
        exact = self._exact(rows.means(average.beta))
        z, mid_p = smr.z_score(exact), smr.z_score(exact, ties=0.5)
        # A unit is not flagged only for lying far from a bulk that is itself off centre.
        adjusted = smr.empirical_null(mid_p, average.sums.information)
        adjusted = adjusted.clip(z.clip(max=0), z.clip(min=0))
        effect = fixed.effect + (fixed.beta - average.beta) @ rows.x[:, self.data.starts]
        columns = {
            "fixed_effect": np.where(np.abs(fixed.effect) < FAR / 2, effect, np.nan),
            "fixed_smr": self.observed / (self.observed - average.sums.slope).clip(1e-12),
            "fixed_rate": self._direct(average.beta, effect),
            "p_value": smr.two_sided(z),
            "mid_p_value": smr.two_sided(mid_p),
            "fixed_flag": self._flag(z > Z, z < -Z),
            "empirical_p_value": smr.two_sided(adjusted),
            "empirical_flag": self._flag(adjusted > Z, adjusted < -Z),
        }
        return Method(pd.DataFrame(columns), {}, fixed.converged and average.converged)

    @cached_property
    def _random(self) -> tuple[Rows, RandomIntercept]:
        plain, design, effect = self.indirect.rows, self.data.unit_design, self._fixed.effect
        x = with_unit_terms(plain.x, design.x / design.scale, plain.n)
        rows = replace(plain, x=x, dispersion=self._mean_dispersion)
        start = np.append(self.indirect.beta, np.zeros(len(design.terms)))
        rough = np.where(np.abs(effect) < FAR / 2, effect, 0).clip(-3, 3)
        return rows, fit_random_intercept(rows, start, rough)

    def hierarchical(self) -> Method:
        """Predicted over expected events. `unit_covariates` move what a unit is shrunk towards."""
        data, plain, beta = self.data, self.indirect.rows, self.indirect.beta
        (rows, fitted), traits = self._random, data.unit_design.x / data.unit_design.scale
        beta, slopes = np.split(fitted.beta, [len(beta)])

        constant = np.append(~self.indirect.varies_within, np.ones(len(slopes)))
        ratio_se, rate_se = effect_errors(fitted, rows.x[:, data.starts] * constant[:, None])
        effect, limits = fitted.mean + traits @ slopes, np.array([[0], [-Z], [Z]])
        effects = effect + limits * ratio_se
        expected = data.by_unit(plain.means(beta)).clip(1e-12)
        ratio, lower, upper = (data.by_unit(plain.means(beta, u)) / expected for u in effects)
        rates = self._direct(beta, effect + limits * rate_se)
        totals = pd.DataFrame({"events": self.observed, "size": data.by_unit(data.size)})
        events, size = totals.groupby(data.peers).transform("sum").to_numpy().T
        most = 1 if data.family == "binary" else None
        flag = np.where(data.n < FEWEST_RATED, "too few", self._flag(lower > 1, upper < 1))
        columns = {
            "random_effect": effect,
            "pe_ratio": ratio,
            "pe_lower": lower,
            "pe_upper": upper,
            "pe_flag": flag,
            "standardised_rate": (ratio * events / size).clip(max=most),
            **dict(zip(["direct_rate", "direct_lower", "direct_upper"], rates, strict=True)),
        }
        summary = {
            "unit_sd": float(np.sqrt(fitted.variance)),
            "log_likelihood": fitted.log_likelihood,
        }
        return Method(pd.DataFrame(columns), summary, fitted.converged)

    def _direct(self, beta: np.ndarray, effect: np.ndarray) -> np.ndarray:
        """The rate if all patients went to a unit with this effect, and that of its peer group."""
        rows, total = self.indirect.rows, self.data.size.sum()
        of_groups = beta * (np.arange(len(beta)) >= len(self.data.x))
        beta, effect = beta - of_groups, effect + of_groups @ rows.x[:, self.data.starts]
        if rows.offset is not None:
            return np.exp(effect) * rows.means(beta).sum() / total
        # The rate is smooth in the effect, and patients with nearly the same risk can be pooled.
        eta, grid = rows.predictor(beta).clip(-FAR, FAR), np.linspace(-2 * FAR, 2 * FAR, 4801)
        pool = ((eta + FAR) * 50).astype(int)
        count = np.bincount(pool)
        centre = np.bincount(pool, eta)[count > 0] / count[count > 0]
        rate = rows.moments(grid[:, None] + centre)[0] @ count[count > 0] / total
        return np.exp(np.interp(effect, grid, np.log(rate)))

    def without_peer_groups(self) -> "Standardised":
        if "peer_group" not in (traits := self.data.unit_traits):
            return self
        return Standardised(replace(self.data, unit_traits=traits.drop(columns="peer_group")))

    def coefficients(self) -> pd.DataFrame:
        """Of the regression behind the ratios, and of the random-intercept one."""
        size, plain, random = len(self.data.x), self.indirect.fitted, self._random[1]
        survival = self.data.family == "survival"  # it has no intercept, and Cox's own errors
        tables = {
            name: wald_table(self.data, beta[:size], covariance[:size, :size])
            for name, beta, covariance in [
                ("ratios", plain.beta, self._mean_dispersion * plain.covariance),
                ("random intercept", random.beta, random.covariance),
            ][: 1 + (random.converged and not survival)]
        }
        table = pd.concat(tables, names=["regression", "row"]).droplevel("row").reset_index()
        return table[int(survival) :].reset_index(drop=True)
