from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

from casemix.fitting import mixture_modes
from casemix.fitting.mixture_modes import Optimum, find_modes
from casemix.fitting.progress import Progress


@pytest.mark.parametrize(
    ("height", "starts"),
    [
        (lambda n: -(n % 5), 20),  # the best is repeated at once
        (lambda n: -n, 40),  # no two agree
        (lambda n: 0 if n in (0, 70) else -9, 80),  # one of a few is hard to find
        (lambda n: 0 if n in (0, 70) else -np.inf, 80),  # failures are no optima
        (lambda n: -9 * (n > 0), 160),
    ],
)
def test_starts_go_on_while_two_may_agree(height, starts, monkeypatch):
    numbers, zero = count(), np.zeros(1)
    monkeypatch.setattr(
        mixture_modes,
        "_from_random_start",
        lambda *_: Optimum(zero, float(height(next(numbers))), True, np.eye(1)),
    )
    likelihood = SimpleNamespace(
        structure=(2, 2, False), rows=list, gradient=lambda rows: lambda x: (-x @ x / 2, -x)
    )
    assert len(find_modes(likelihood, zero, 20, 160, 1, Progress(show=False)).optima) == starts
