"""`topslot serve`."""

import os
from dataclasses import fields
from difflib import get_close_matches
from typing import Annotated

from cyclopts import App, Parameter
from cyclopts.config import Dict

from topslot.errors import ConfigError
from topslot.settings import Settings

_ALIKE = 0.85  # about a letter in eight may differ. Less would take the variables of a Service for misspellings.


def serve(*, settings: Annotated[Settings, Parameter(name="*")]) -> None:
    """Answer /score and /rank.

    Each option is also a variable, such as TOPSLOT_PORT. Set TOPSLOT_API_KEY to require a key.
    """
    from topslot.server.supervisor import serve

    _refuse_misspelt_variables()
    serve(settings)


def _refuse_misspelt_variables() -> None:
    """One would quietly leave the service open, or its decisions unrecorded. Kubernetes sets others, which may stay."""
    known = ["API_KEY", *(field.name.upper() for field in fields(Settings))]
    for name in _variables():
        if name not in known and (meant := get_close_matches(name, known, 1, _ALIKE)):
            raise ConfigError(f"there is no variable TOPSLOT_{name}: did you mean TOPSLOT_{meant[0]}?")


def _variables() -> dict[str, str]:
    return {name.removeprefix("TOPSLOT_"): value for name, value in os.environ.items() if name.startswith("TOPSLOT_")}


def serve_app() -> App:
    # Compose and Helm write an unset variable as an empty one.
    variables = {name.lower().replace("_", "-"): value for name, value in _variables().items() if value}
    config = Dict({"serve": variables}, allow_unknown=True, source="a TOPSLOT_* variable")
    return App(name="serve", default_command=serve, config=config, version_flags=[])
