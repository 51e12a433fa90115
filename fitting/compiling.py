"""JAX in float64, with a cache on disk that jobs can share.

The cache has two layers, and neither holds data. JAX's own keeps machine code. Ours keeps each
function as JAX traced it, because tracing costs a small fit more than its arithmetic does.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, wraps
from hashlib import sha256
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax import export

from casemix.data.errors import InputError
from casemix.data.provenance import software_digest
from casemix.data.writing import new_file
from casemix.fitting.devices import on_cpu

SOFTWARE = software_digest()  # now, since an upgrade may replace the files under a running notebook

jax.config.update("jax_enable_x64", True)
# Otherwise one queue serves the CPU, and chains in different threads take turns.
jax.config.update("jax_cpu_enable_async_dispatch", False)
if jax.config.jax_compilation_cache_dir is None:
    jax.config.update("jax_compilation_cache_dir", str(platformdirs.user_cache_path("casemix")))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
if jax.config.jax_compilation_cache_max_size == -1:
    # JAX locks its cache only if it has a limit. Unlocked, one job can read what another has half
    # written.
    jax.config.update("jax_compilation_cache_max_size", 2_000_000_000)


def _compiler_options() -> dict[str, str]:
    """XLA's YNNPACK repacks the rows in every matrix product.

    For a few coefficients that takes several times as long as the product, and within a loop its
    workspaces can pile up to many gigabytes. Its sums are quick, and stay.
    """
    options = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE"}
    try:
        jax.jit(lambda: None, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:  # the option is experimental, and may go
        return {}
    return options


OPTIONS = _compiler_options()


def compiled(function: Callable, returns: Sequence[type] = ()) -> Any:
    """`jax.jit`, for a function whose name and arguments' shapes settle what it computes.

    `returns` are the named tuples in its result. Another compiled function calls it `inline`.
    """
    for kind in returns:
        export.register_namedtuple_serialization(kind, serialized_name=kind.__name__)
    name = f"{function.__module__}.{function.__qualname__}"

    @partial(jax.jit, compiler_options=OPTIONS)
    @wraps(function)
    def traced(*arguments: Any) -> Any:
        if not on_cpu():  # JAX cannot export every kernel of a GPU
            return function(*arguments)
        leaves, structure = jax.tree.flatten(arguments)
        key = repr([SOFTWARE, name, structure, [jax.typeof(leaf) for leaf in leaves]])

        def flat(*leaves: Any) -> Any:
            return function(*jax.tree.unflatten(structure, leaves))

        program = _program(sha256(key.encode()).hexdigest(), flat, leaves)
        return export.deserialize(program).call(*leaves)

    return traced


def inline(function: Any) -> Callable:
    """It reuses the stored trace, which on a CPU cannot be batched or differentiated."""
    return function.__wrapped__


def _program(key: str, function: Callable, arguments: list) -> bytearray:
    """Always as bytes, or the first run's machine code would be filed under another name."""
    path = Path(jax.config.jax_compilation_cache_dir, "traced", key)
    with suppress(OSError):
        stored = bytearray(path.read_bytes())
        if stored[:32] == sha256(stored[32:]).digest():
            return stored[32:]
    program = export.export(jax.jit(function), platforms=["cpu"])(*arguments).serialize()
    with suppress(OSError, InputError):  # a full or read-only cache costs only time
        path.parent.mkdir(parents=True, exist_ok=True)
        with new_file(path, overwrite=True) as draft:
            draft.write_bytes(sha256(program).digest() + program)
    return program
