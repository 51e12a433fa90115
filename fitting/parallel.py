"""Independent jobs through joblib: in threads by default, or wherever `parallel_config` says."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from multiprocessing.dummy import DummyProcess
from typing import Any

from joblib import Parallel, delayed

from casemix.fitting.progress import Progress

JOBS_AT_ONCE = 10  # share one copy of the data


def _run[Job, Result](
    work: Callable[[Job], Result], jobs: Sequence[Job], progress: Progress
) -> list[Result]:
    results = []
    for job in jobs:
        progress.check_stopped()
        results.append(work(job))
    return results


def in_parallel[Result](
    name: str, work: Callable[[Any], Result], jobs: Sequence[Any], progress: Progress
) -> list[Result]:
    """Each job carries its own seed, so the results do not depend on where or when it runs."""
    size = max(1, min(JOBS_AT_ONCE, len(jobs) // 8))
    starts = range(0, len(jobs), size)
    batches = (delayed(_run)(work, jobs[at : at + size], progress) for at in starts)
    pool = Parallel(n_jobs=-1, prefer="threads", return_as="generator")
    results: list[Result] = []
    with progress.stage(name, len(jobs)), _no_job_left(progress), closing(pool(batches)) as done:
        for batch in done:
            results += batch
            progress.advance(len(batch))
    return results


@contextmanager
def _no_job_left(progress: Progress) -> Iterator[None]:
    """On an interrupt joblib abandons its threads, and one that is in XLA aborts Python's exit."""
    before = set(threading.enumerate())
    try:
        yield
    except BaseException:
        progress.stop()
        for thread in set(threading.enumerate()) - before:
            if isinstance(thread, DummyProcess):  # a worker of joblib's ThreadPool
                thread.join()
        raise
