"""Small pieces that model declarations share."""

from itertools import count
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

type Tensor = Any  # PyTensor's operators carry no types
_serial_numbers = count()  # nutpie needs every input to have its own name


def data(values: Any) -> Tensor:
    """Hold data as an input of the graph, so that compiled code is reusable and holds none."""
    array = np.asarray(values)
    array = np.ascontiguousarray(array, dtype=np.int32 if array.dtype.kind in "iu" else float)
    return pytensor.shared(array, f"data_{next(_serial_numbers)}", shape=array.shape, borrow=True)


class _Softplus(Transform):
    """Logarithmic near 0 and linear beyond.

    A standard deviation that may well be 0 has a steep wall on the log scale, where NUTS diverges.
    """

    name = "softplus"
    bend = 0.25

    def backward(self, value: Tensor, *inputs: Any) -> Tensor:
        return self.bend * pt.softplus(value)

    def forward(self, value: Tensor, *inputs: Any) -> Tensor:
        return value / self.bend + pt.log1mexp(-value / self.bend)

    def log_jac_det(self, value: Tensor, *inputs: Any) -> Tensor:
        return np.log(self.bend) - pt.softplus(-value)


def half_normal(name: str, shape: tuple[int, ...]) -> Tensor:
    """A standard half-normal variable."""
    return pm.HalfNormal(name, shape=shape, default_transform=_Softplus())


def unit_sd(name: str, has_data: np.ndarray, *, paper: bool) -> Tensor:
    """Standard deviations: half-normal, or with the paper's Gamma(0.001, 0.001) precisions."""
    if not paper:
        return half_normal(name, has_data.shape)
    # No sampler can explore that prior alone, and without data the value has no effect.
    diffuse = data(np.where(has_data, 0.001, 1))
    return pm.Gamma(f"{name}_precision", diffuse, diffuse, shape=has_data.shape) ** -0.5


def report(name: str, value: Tensor, **coords: Any) -> Tensor:
    """Name a quantity for the results. Keywords give its dimensions and their labels."""
    pm.modelcontext(None).add_coords({dim: list(labels) for dim, labels in coords.items()})
    pm.Deterministic(name, value, dims=tuple(coords))
    return value
