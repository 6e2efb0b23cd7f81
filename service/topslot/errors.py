"""Mistakes that a user can mend. Each message names the cause; the command line prints it as it is."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class TopslotError(Exception):
    """The root of every error that topslot raises on purpose."""


class ConfigError(TopslotError):
    """A config file, setting or option is wrong."""


class LogError(TopslotError):
    """A log cannot be read, or cannot support what was asked of it."""


class RequestError(TopslotError):
    """Candidates cannot be scored or ranked as given."""


class VersionError(TopslotError):
    """A model version is absent, damaged or unfit to serve."""


def explain(error: ValidationError) -> str:
    """Say where each of pydantic's complaints lies, without echoing the values, which may be secret."""
    complaints = []
    for found in error.errors():
        place = ".".join(map(str, found["loc"]))
        cause = "unknown key" if found["type"] == "extra_forbidden" else found["msg"]
        complaints.append(f"{place}: {cause}".removeprefix(": ").replace("Value error, ", ""))
    return "; ".join(complaints)
