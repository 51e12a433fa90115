"""NUTS by the sampler that a study names: NumPyro's, or nutpie's on the host."""

from collections.abc import Callable
from typing import Any

import numpy as np

from casemix.fitting.nuts import Chains, Request, ValueAndGradient, numpyro_chains
from casemix.fitting.progress import Progress


def nutpie_chains(
    gradient: ValueAndGradient, arguments: Any, request: Request, progress: Progress
) -> Chains:
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    def log_density(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = gradient(arguments, point)
        return float(value), np.array(slope)

    def run(chain: int) -> tuple[np.ndarray, np.ndarray]:
        # A run for each chain, because nutpie cannot tell its chains' starting points apart.
        start, finished = request.starts[chain], [0]
        model = from_pyfunc(
            len(start),
            lambda: log_density,
            lambda *seeds: lambda point: {"point": point.copy()},
            [start.dtype],
            [start.shape],
            ["point"],
            make_initial_point_fn=lambda seed: start.copy(),
        )
        sampler = nutpie.sample(
            model,
            chains=1,
            tune=request.tune,
            draws=request.draws,
            seed=int(request.seeds[chain]),
            target_accept=request.target_accept,
            blocking=False,  # blocking would answer Ctrl-C with a partial trace
            save_warmup=False,
            progress_bar=False,
            progress_callback=lambda chains: finished.append(chains[0].finished_draws),
        )
        shown = 0
        while True:
            try:
                trace = sampler.wait(timeout=0.1)
            except TimeoutError:
                step = finished[-1] - shown
                shown += step
                try:
                    progress.advance(step)
                except InterruptedError:
                    sampler.cancel()
                    raise
            else:
                progress.advance(request.tune + request.draws - shown)
                return trace.posterior["point"].values[0], trace.sample_stats["diverging"].values[0]

    points, diverging = zip(*progress.each_chain(run, len(request.starts)), strict=True)
    return Chains(np.array(points), np.array(diverging))


SAMPLERS: dict[str, Callable[..., Chains]] = {"nutpie": nutpie_chains, "numpyro": numpyro_chains}


def sample(
    sampler: str, gradient: ValueAndGradient, arguments: Any, request: Request, progress: Progress
) -> Chains:
    """As a stage of its own."""
    with progress.stage(f"Sampling with {sampler}", request.iterations):
        return SAMPLERS[sampler](gradient, arguments, request, progress)
