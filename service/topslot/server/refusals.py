"""Why a request is not answered, in HTTP's status codes. Each transport words a refusal in its own way."""

from collections.abc import Mapping

import msgspec
from starlette.responses import Response

from topslot.errors import RequestError
from topslot.server.logs import logger

NOT_READY = "no verified model is loaded"
_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}


class Refusal(Exception):  # noqa: N818
    """A status other than 200, and the reason that the client is given."""

    def __init__(self, status: int, detail: str, headers: Mapping[str, str] | None = None) -> None:
        self.status, self.detail, self.headers = status, detail, headers or _HEADERS.get(status)

    def as_response(self, path: str) -> Response:
        """The Open Inference Protocol has a body of its own for errors, and 400 for every wrong request."""
        status, body = self.status, {"detail": self.detail}
        if path.startswith("/v2"):
            status, body = 400 if status == 422 else status, {"error": self.detail}
        return Response(msgspec.json.encode(body), status, self.headers, "application/json")


class Overloaded(Refusal):
    """A request that was shed. It is counted apart from errors."""

    def __init__(self) -> None:
        super().__init__(503, "overloaded: retry shortly, or on another replica")


def refusal_for(error: Exception) -> Refusal:
    """Call it while handling the error, so that a fault of the service's own is logged with its trace."""
    refusal = _as_refusal(error)
    error.__traceback__ = error.__context__ = None  # or their frames would keep the body until a garbage collection
    return refusal


def _as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, RequestError | msgspec.ValidationError):
        return Refusal(422, str(error))
    if isinstance(error, msgspec.DecodeError | UnicodeDecodeError | RecursionError):
        return Refusal(400, f"the body is not valid JSON: {error}")
    logger.exception("request failed")
    return Refusal(500, "internal error; the service's log has the trace")
