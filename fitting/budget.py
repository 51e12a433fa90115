"""After a run of the chains: stop, go on, or start again with smaller steps."""

from math import ceil
from typing import NamedTuple

from casemix.diagnostics.verdict import Mixing

HOPELESS = 0.2  # the share of divergent transitions from which no longer run is tried


class Run(NamedTuple):
    draws: int
    target_accept: float
    afresh: bool  # the draws so far are discarded


def next_run(mixing: Mixing, length: int, target_accept: float, room: int) -> Run | None:
    """For chains of this `length`, with `room` in the budget for so many more draws."""
    if mixing.divergent_share > HOPELESS:
        return None
    if mixing.diverged and target_accept < 0.99 and room >= length:
        return Run(length, 1 - (1 - target_accept) / 5, afresh=True)
    if mixing.shortfall > 1 and room >= 10:
        more = ceil(length * min(1.4 * mixing.shortfall - 1, 1))
        return Run(min(more, room), target_accept, afresh=False)
    return None
