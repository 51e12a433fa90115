import threading
import time

import pytest
from joblib import cpu_count, parallel_config

from casemix.fitting.parallel import in_parallel
from casemix.fitting.progress import Progress


@pytest.mark.skipif(cpu_count() < 2, reason="needs two jobs at once")
@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_no_job_outlives_a_failure_even_within_another(error):
    progress, running, finished = Progress(show=False), set(), []
    started = threading.Event()

    def inner(number):
        running.add(number)
        started.set()
        time.sleep(0.05)
        running.remove(number)
        finished.append(number)

    def outer(fails):
        if fails:
            assert started.wait(10)
            raise error
        in_parallel("Inner", inner, range(400), progress.silent())

    with pytest.raises(error):
        in_parallel("Outer", outer, [True, False], progress)
    assert not running
    assert 0 < (count := len(finished)) < 400
    time.sleep(0.2)
    assert len(finished) == count


def test_jobs_in_other_processes_keep_their_order():
    with parallel_config("loky"):
        assert in_parallel("Sizes", abs, range(0, -30, -1), Progress(show=False)) == list(range(30))
