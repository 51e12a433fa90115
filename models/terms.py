"""Small pieces that model declarations share."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

type Tensor = Any  # PyTensor's operators carry no types


def data(values: Any) -> Tensor:
    """Hold data as an input of the graph, so that compiled code is reusable and holds none."""
    array = np.asarray(values)
    array = np.ascontiguousarray(array, dtype=np.int32 if array.dtype.kind in "iu" else float)
    return pytensor.shared(array, shape=array.shape, borrow=True)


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


def paper_sd(name: str, shape: tuple[int, ...]) -> Tensor:
    """A standard deviation whose precision is Gamma(0.001, 0.001), as in section 3.1."""
    return pm.Gamma(f"{name}_precision", 0.001, 0.001, shape=shape) ** -0.5


def report(name: str, value: Tensor, **coords: Any) -> Tensor:
    """Name a quantity for the results. Keywords give its dimensions and their labels."""
    pm.modelcontext(None).add_coords({dim: list(labels) for dim, labels in coords.items()})
    pm.Deterministic(name, value, dims=tuple(coords))
    return value
