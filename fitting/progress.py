"""Run chains side by side, show their progress, and stop them all on Ctrl-C."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from tqdm import tqdm

logger = logging.getLogger("casemix")
HEARTBEAT = 60  # seconds between the lines of a long stage in the log
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Progress:
    """A bar on a terminal or in a notebook; elsewhere, a line in the log for each stage."""

    def __init__(self, *, show: bool, log: bool = True) -> None:
        self._bars = show and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self._log = log
        self._stopped = [threading.Event()]  # its own, and then those of the work around it
        self._lock = threading.Lock()
        self._total, self._done, self._bar = 0, 0, tqdm(disable=True)

    def silent(self) -> "Progress":
        """For a job within a stage. It stops when this does."""
        within = Progress(show=False, log=False)
        within._stopped += self._stopped
        return within

    def __reduce__(self) -> tuple:
        """In another process it is silent, and joblib does the stopping."""
        return partial(Progress, show=False, log=False), ()

    def stop(self) -> None:
        self._stopped[0].set()

    def check_stopped(self) -> None:
        if any(event.is_set() for event in self._stopped):
            raise InterruptedError

    @contextmanager
    def stage(self, name: str, total: int = 0) -> Iterator[None]:
        self._name, self._total, self._done = name, total, 0
        self._write(name)
        layout = "{desc} {percentage:3.0f}%|{bar:20}| {elapsed}<{remaining}" if total else "{desc}"
        with tqdm(desc=name, total=total, disable=not self._bars, bar_format=layout) as self._bar:
            yield

    def advance(self, steps: int = 1) -> None:
        """Count work done. In a chain's thread, this is also where an interrupt lands."""
        self.check_stopped()
        with self._lock:
            self._bar.update(steps)
            self._done += steps
            if self._total and time.monotonic() > self._written + HEARTBEAT:
                self._write(f"{self._name}: {self._done / self._total:.0%}")

    def _write(self, line: str) -> None:
        self._written = time.monotonic()
        if self._log and not self._bars:
            logger.info(line)

    def each_chain[T](self, run: Callable[[int], T], chains: int) -> list[T]:
        """Threads suffice, since JAX computes outside Python's lock."""
        with ThreadPoolExecutor(min(chains, CORES)) as pool:
            try:
                return list(pool.map(run, range(chains)))
            except BaseException:
                self.stop()
                raise
