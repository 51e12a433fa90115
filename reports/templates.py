"""The HTML templates, in which every value is escaped unless it is marked safe."""

import jinja2


def templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("casemix.reports", ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
