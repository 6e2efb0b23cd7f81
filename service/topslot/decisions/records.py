"""A decision as it is stored: one line of JSON, in a Zstandard stream.

Format 2 keeps the request as it came, and the answer as columns that name candidates by their index. Format 1 kept
the answer as it was sent, and was not compressed.
"""

import time

import msgspec
import numpy as np
from msgspec import Raw, Struct
from msgspec.structs import replace

from topslot.api.requests import Body, Id
from topslot.api.responses import Decided, Page, RankResponse
from topslot.auction import Reason
from topslot.versions.split import Assignment

FORMAT = 2
MARK = b'{"topslot_decision":'
"""How a line of any format begins."""

_DECIMALS = 9  # about all that a float32 probability holds; written in full, each would take twice the space

_encode = msgspec.json.Encoder().encode


class DecisionRecord(Struct, gc=False, omit_defaults=True):
    """One line of format 2."""

    topslot_decision: int
    time: float
    model: str
    request_id: Id | None
    request: Raw
    scores: dict[str, list[float]]
    """Each of the model's outputs, for every candidate."""
    page: Page | None = None
    """Only a call of /rank has one."""
    split: Assignment | None = None


class RecordOfFormat1(Struct, gc=False):
    """One line of format 1, which knew only calls of /rank."""

    time: float
    request: Raw
    pctr: list[float]
    response: RankResponse


def encode_decision(body: Body, decided: Decided, split: Assignment | None = None) -> bytes:
    """One line, without its end."""
    request = body if isinstance(body, bytes) else _encode(body)
    if b"\n" in request or b"\r" in request:  # JSON allows them only as white space
        request = request.translate(None, b"\r\n")
    scores = {name: values.astype(np.float64).round(_DECIMALS).tolist() for name, values in decided.outputs.items()}
    if (page := decided.page) and Reason.NO_SLOT in page.dropped:  # they are all the rest
        page = replace(page, dropped={why: who for why, who in page.dropped.items() if why is not Reason.NO_SLOT})
    now = round(time.time(), 3)
    return _encode(DecisionRecord(FORMAT, now, decided.model, decided.request_id, Raw(request), scores, page, split))
