"""After a run of the chains: stop, go on, or start again with smaller steps."""

from math import ceil, inf
from typing import NamedTuple

from casemix.data.spec import SamplerSpec
from casemix.diagnostics.verdict import Mixing

HOPELESS = 0.2  # the share of divergent transitions from which no longer run is tried
NEARLY_DONE = 2.5  # times as many draws as the chains have


class Run(NamedTuple):
    draws: int
    target_accept: float
    afresh: bool  # the draws so far are discarded
    tuned: bool = False  # the last run's coordinates and steps are good enough to keep


class Budget:
    """`run` is the one to make next, and None when the chains are done."""

    def __init__(self, settings: SamplerSpec, default_draws: int) -> None:
        self._length, self._target = settings.draws or default_draws, settings.target_accept
        self._room = int(settings.budget * self._length) - self._length
        self.run: Run | None = Run(self._length, self._target, afresh=True)

    def judge(self, mixing: Mixing, longest: float = inf) -> None:
        """Plan from the `mixing` of the draws so far. No chain grows past the `longest`."""
        wanted = ceil(self._length * min(1.4 * mixing.shortfall - 1, 1))
        more = int(min(wanted, self._room, longest - self._length))
        self.run = None
        if mixing.divergent_share > HOPELESS:
            return
        if mixing.diverged and self._target < 0.99 and self._room >= self._length:
            self._target = 1 - (1 - self._target) / 5
            self.run = Run(self._length, self._target, afresh=True)
        elif mixing.shortfall > 1 and self._room >= 10 and more > 0:
            self._length += more
            self.run = Run(more, self._target, afresh=False, tuned=mixing.shortfall < NEARLY_DONE)
        self._room -= self.run.draws if self.run else 0
