"""`topslot serve`."""

import os
from typing import Annotated

from cyclopts import App, Parameter
from cyclopts.config import Dict

from topslot.settings import Settings


def serve(*, settings: Annotated[Settings, Parameter(name="*")]) -> None:
    """Answer /score and /rank.

    Each option is also a variable, such as TOPSLOT_PORT. Set TOPSLOT_API_KEY to require a key.
    """
    from topslot.server.supervisor import serve

    serve(settings)


def serve_app() -> App:
    variables = {
        name.removeprefix("TOPSLOT_").lower().replace("_", "-"): value
        for name, value in os.environ.items()
        if name.startswith("TOPSLOT_") and value  # Compose and Helm write an unset variable as an empty one
    }
    config = Dict({"serve": variables}, allow_unknown=True, source="a TOPSLOT_* variable")
    return App(name="serve", default_command=serve, config=config, version_flags=[])
