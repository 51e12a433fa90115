from types import SimpleNamespace

import pytest

from casemix.data.spec import SamplerSpec
from casemix.fitting.budget import Budget


def runs(mixing, longest=10_000, **settings):
    budget, made = Budget(SamplerSpec(**settings), 100), []
    while run := budget.run:
        made.append((run.draws, round(run.target_accept, 3), run.afresh))
        budget.judge(mixing, longest)
    return made


def mixing(shortfall=1, divergent=0):
    return SimpleNamespace(shortfall=shortfall, divergent_share=divergent, diverged=divergent > 0)


@pytest.mark.parametrize(
    ("found", "keys", "later"),
    [
        (mixing(), {}, []),
        (mixing(shortfall=9), {}, [(100, 0.8, False), (200, 0.8, False), (400, 0.8, False)]),
        (mixing(shortfall=9), {"budget": 2.5}, [(100, 0.8, False), (50, 0.8, False)]),
        (mixing(shortfall=9), {"longest": 130}, [(30, 0.8, False)]),
        (mixing(divergent=0.01), {}, [(100, 0.96, True), (100, 0.992, True)]),
        (mixing(shortfall=9, divergent=0.5), {}, []),
    ],
)
def test_runs_until_converged_or_spent(found, keys, later):
    assert runs(found, **keys) == [(100, 0.8, True), *later]
