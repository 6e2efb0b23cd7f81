"""Results that print in a notebook as their command prints them in a terminal."""

from collections.abc import Callable
from functools import wraps

from topslot_training.report.content import Block, Report, Result, as_text

type Describe = Callable[[Result], Report | list[Block]]


class Printed(Result):
    """A plain dict, but for how it prints. `dict(result)` prints as a dict."""

    def __init__(self, result: Result, describe: Describe) -> None:
        super().__init__(result)
        self._describe = describe

    def __repr__(self) -> str:
        found = self._describe(self)
        return as_text(found.blocks() if isinstance(found, Report) else found)


def printed_by[**Arguments](describe: Describe) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Makes a command's result `Printed`."""

    def decorate(command: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @wraps(command)
        def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            return Printed(command(*args, **kwargs), describe)

        return run

    return decorate
