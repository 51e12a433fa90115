"""The HTML templates, in which every value is escaped unless it is marked safe."""

from base64 import b64encode
from hashlib import sha256
from pathlib import Path

import jinja2


def script_values(*names: str) -> dict[str, str]:
    """These files as one `script`, and the `digest` by which a page allows no other."""
    script = "".join(Path(__file__).with_name(name).read_text(encoding="utf-8") for name in names)
    return {"script": script, "digest": b64encode(sha256(script.encode()).digest()).decode()}


def templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("casemix.reports", ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
