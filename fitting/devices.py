"""Where JAX computes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from casemix.data.errors import InputError
from casemix.data.spec import SamplerSpec


def current_device() -> Any:
    return jax.config.jax_default_device or jax.devices()[0]


def on_cpu() -> bool:
    """A CPU works best on one chain or replicate in each thread, and a GPU on all as one batch."""
    return bool(current_device().platform == "cpu")


@contextmanager
def device_for(settings: SamplerSpec) -> Iterator[dict[str, str]]:
    """Yields the summary's keys. Most studies are too small for a GPU, so it must be asked for."""
    before = jax.config.jax_default_device
    if settings.device == "gpu":
        device = _gpu()
    elif settings.device == "auto" and settings.names_numpyro:
        device = current_device()
    else:
        device = jax.devices("cpu")[0]
    jax.config.update("jax_default_device", device)  # the context manager would miss the threads
    try:
        precision = jax.dtypes.canonicalize_dtype(np.float64)
        yield {"device": device.device_kind, "precision": str(precision)}
    finally:
        jax.config.update("jax_default_device", before)


def _gpu() -> Any:
    try:
        return jax.devices("gpu")[0]
    except RuntimeError:
        raise InputError(
            'The device is "gpu", but JAX finds none. Check that `nvidia-smi` lists one for this '
            'job, and that casemix was installed with its extra: pip install ".[cuda]". Or use '
            'the device "cpu".'
        ) from None
