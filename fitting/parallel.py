"""Independent jobs through joblib: in threads by default, or wherever `parallel_config` says."""

from collections.abc import Callable, Sequence
from typing import Any

from joblib import Parallel, delayed

from casemix.fitting.progress import Progress

JOBS_AT_ONCE = 10  # share one copy of the data


def _run[Job, Result](work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    return [work(job) for job in jobs]


def in_parallel[Result](
    name: str, work: Callable[[Any], Result], jobs: Sequence[Any], progress: Progress
) -> list[Result]:
    """Each job carries its own seed, so the results do not depend on where or when it runs."""
    size = max(1, min(JOBS_AT_ONCE, len(jobs) // 8))
    batches = (delayed(_run)(work, jobs[at : at + size]) for at in range(0, len(jobs), size))
    results: list[Result] = []
    with progress.stage(name, len(jobs)):
        for batch in Parallel(n_jobs=-1, prefer="threads", return_as="generator")(batches):
            results += batch
            progress.advance(len(batch))
    return results
