import os

import pytest


def require(found, what):
    """Skip without it, except under .ci/run, which installs it."""
    if not found:
        (pytest.fail if os.environ.get("CASEMIX_CI") else pytest.skip)(f"needs {what}")
    return found
