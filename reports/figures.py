"""What all figures share. The colours are Okabe and Ito's, for colour-blind readers."""

import io
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, GREY = "#0072B2", "#D55E00", "#009E73", "#8A8F98"
PALETTE = [BLUE, ORANGE, GREEN, "#CC79A7", "#E69F00", "#56B4E9"]
NAMED_UP_TO = 60  # units; beyond this, an axis counts them
STYLE: dict = {
    "text.parse_math": False,  # users' labels are text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "font.size": 9,
}


class Plot(Figure):
    """A figure that shows itself in a notebook, although pyplot does not know of it."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png", dpi=130)
        return buffer.getvalue()


def panels(count: int, height: float, per_row: int = 2) -> tuple[Plot, np.ndarray]:
    columns, rows = min(count, per_row), ceil(count / per_row)
    figure = Plot(figsize=(9, height * rows), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False).ravel()
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def label_periods(axis: Axes, time: Any, periods: Any, most: int = 4) -> None:
    step = ceil(len(time) / most)
    axis.set_xticks(list(time)[::step], list(map(str, periods))[::step])
