"""Chains as compiled loops: each in a thread on a CPU, and all as one batch on a GPU.

A call from Python costs several times what a small model's gradient does, so no loop over gradients
runs on the host.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from casemix.fitting.compiling import compiled
from casemix.fitting.devices import on_cpu
from casemix.fitting.progress import Progress

type Record = dict[str, Any]
type Step = Callable[[Any, Any, Any], tuple[Any, Record]]  # (shared, state, input) to a new state
type Keep = Callable[[int, Record], Record]  # of a chain, and a stretch of its records

STEPS_AT_ONCE = 10  # between them, the host shows progress and answers Ctrl-C


def keep_all(chain: int, record: Record) -> Record:
    return record


def run_chains(
    step: Step,
    shared: Any,
    states: Any,
    inputs: Any,
    progress: Progress,
    keep: Keep = keep_all,
) -> tuple[Any, Record]:
    """The last states, and the records. Arrays start with the chain, and then any iteration.

    `keep` sees each stretch of a chain's records, and returns what there is room for.
    """
    chains, length = jax.tree.leaves(inputs)[0].shape[:2]
    together, structure = not on_cpu(), jax.tree.structure(states)
    kept: list[list[Record]] = [[] for _ in range(chains)]

    def stretch(which: int | slice, state: Any, done: int, count: int) -> tuple[Any, Record]:
        given = _at(inputs, (which, (done + np.arange(STEPS_AT_ONCE)).clip(max=length - 1)))
        leaves, records = _stretch(step, together)(shared, state, given, np.int64(count))
        return jax.tree.unflatten(structure, leaves), jax.device_get(records)

    def run(which: int | slice) -> Any:
        state = _at(states, which)
        for done in range(0, length, STEPS_AT_ONCE):
            count = min(STEPS_AT_ONCE, length - done)
            state, records = stretch(which, state, done, count)
            for chain in np.atleast_1d(np.arange(chains)[which]):
                own = (chain, slice(count)) if together else slice(count)
                kept[chain].append(keep(chain, _at(records, own)))
                progress.advance(count)
        return jax.device_get(state)

    if together:
        last = run(slice(None))
    else:
        stretch(0, _at(states, 0), 0, 0)  # compiles, or each thread would
        last = _join(np.stack, progress.each_chain(run, chains))
    return last, _join(np.stack, [_join(np.concatenate, own) for own in kept])


def _at(arrays: Any, index: Any) -> Any:
    return jax.tree.map(lambda array: array[index], arrays)


def _join(join: Callable, parts: list) -> Any:
    return jax.tree.map(lambda *arrays: join(arrays), *parts)


@cache
def _stretch(step: Step, together: bool) -> Callable:
    traced_once = jax.jit(step)

    def stretch(shared: Any, state: Any, inputs: Any, count: Array) -> tuple[list, Record]:
        def advance(at: Array, carried: tuple[Any, Record]) -> tuple[Any, Record]:
            state, record = traced_once(shared, carried[0], _at(inputs, at))
            return state, jax.tree.map(lambda all, new: all.at[at].set(new), carried[1], record)

        like = traced_once.eval_shape(shared, state, _at(inputs, 0))[1]
        empty = jax.tree.map(lambda new: jnp.zeros((STEPS_AT_ONCE, *new.shape), new.dtype), like)
        state, records = lax.fori_loop(0, count, advance, (state, empty))
        return jax.tree.leaves(state), records

    stretch.__qualname__ = f"stretch of {step.__module__}.{step.__qualname__}"  # the cache's key
    return compiled(jax.vmap(stretch, (None, 0, 0, None)) if together else stretch)
