"""Which software made a result."""

import platform
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

from casemix import data

PACKAGES = "casemix pymc pytensor jax jaxlib nutpie numpyro numpy scipy pandas formulaic".split()
IN_NUMPY = {"device": "cpu", "precision": "float64"}


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in PACKAGES}


@cache
def software_digest() -> str:
    """Of the versions and of casemix's own source, which changes more often than its version."""
    digest = sha256(repr(versions()).encode())
    for source in sorted(Path(data.__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()
