"""PyMC graphs as JAX functions, in float64.

Data stay arguments of the compiled code. So the code is cached on disk for each shape of
model, and the cache holds no data.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

import jax
import numpy as np
import platformdirs
import pymc as pm
import pytensor.tensor as pt
from jax.tree_util import Partial
from pytensor.compile import SharedVariable, mode
from pytensor.graph import FunctionGraph, clone_replace, graph_inputs
from pytensor.link.jax.dispatch import jax_funcify

from casemix.models.terms import Tensor

jax.config.update("jax_enable_x64", True)
# Otherwise one queue serves the CPU, and chains in different threads take turns.
jax.config.update("jax_cpu_enable_async_dispatch", False)
if jax.config.jax_compilation_cache_dir is None:
    jax.config.update("jax_compilation_cache_dir", str(platformdirs.user_cache_path("casemix")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)

REWRITES = mode.JAX.including("local_remove_check_parameter").optimizer


def to_jax(inputs: Sequence[Tensor], outputs: Any) -> Partial:
    """A JAX function of `inputs`. `outputs` may be any nesting of tuples, lists and dicts."""
    leaves, structure = jax.tree.flatten(outputs)
    shared = (v for v in graph_inputs(leaves) if isinstance(v, SharedVariable))
    held: list[Tensor] = [variable for variable in shared if variable not in inputs]
    arguments = {variable: variable.type() for variable in [*held, *inputs]}
    graph = FunctionGraph(list(arguments.values()), clone_replace(leaves, arguments))
    REWRITES.rewrite(graph)
    function = jax_funcify(graph)

    def evaluate(data: list[jax.Array], *values: jax.Array) -> Any:
        return jax.tree.unflatten(structure, function(*data, *values))

    return Partial(evaluate, [jax.device_put(variable.get_value(borrow=True)) for variable in held])


class FlatModel:
    """A PyMC model as functions of one unconstrained vector."""

    def __init__(self, model: pm.Model) -> None:
        self.model = model
        shapes = [value.type.shape for value in model.value_vars]
        if any(None in shape for shape in shapes):
            known = model.eval_rv_shapes()
            shapes = [known[value.name] for value in model.value_vars]
        sizes = [prod(shape) for shape in shapes]
        self.size = int(sum(sizes))
        self.names = np.repeat([variable.name for variable in model.free_RVs], sizes)
        self._point = pt.vector(shape=(self.size,))
        self._values, start = {}, 0
        for value, shape in zip(model.value_vars, shapes, strict=True):
            self._values[value] = self._point[start : start + prod(shape)].reshape(shape)
            start += prod(shape)

    def function(self, outputs: Any, data: Sequence[Tensor] = ()) -> Partial:
        """Any quantities of the model, `model.logp()` included. `data` become further arguments."""
        leaves, structure = jax.tree.flatten(outputs)
        leaves = self.model.replace_rvs_by_values(leaves)
        leaves = clone_replace(leaves, self._values, rebuild_strict=False)
        return to_jax([self._point, *data], jax.tree.unflatten(structure, leaves))
