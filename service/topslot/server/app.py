"""The ASGI application. /score and /rank are answered here; every other path goes on to FastAPI."""

import hmac
import time
from pathlib import Path

import msgspec
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from topslot.api.engine import ENDPOINTS, Engine, Scored
from topslot.api.responses import Problem
from topslot.decisions.records import encode_decision
from topslot.errors import RequestError
from topslot.server.admission import Admission, Overloaded, Refusal
from topslot.server.batching import SMALL_BODY_BYTES, Batcher
from topslot.server.decisions import DecisionLog
from topslot.server.follower import Follower
from topslot.server.logs import logger
from topslot.server.metrics import Tally
from topslot.server.routes import NOT_READY, status_routes
from topslot.server.shadow import Shadow
from topslot.settings import Settings, api_key

_PATHS = {f"/{name}": name for name in ENDPOINTS}
_OPEN_PATHS = {"/healthz", "/readyz"}
_JSON = (b"content-type", b"application/json")
_EXTRA_HEADERS = {401: [(b"www-authenticate", b"Bearer")], 405: [(b"allow", b"POST")], 503: [(b"retry-after", b"1")]}
_SAMPLING_SHARE = 0.01
_SAMPLING_BURST_SECONDS = 0.02

_encode = msgspec.json.Encoder().encode


class App:
    def __init__(self, settings: Settings, metrics_folder: Path) -> None:
        self.tally = tally = Tally(metrics_folder)
        self.follower = Follower(settings, tally)
        self.decisions = settings.decision_log and DecisionLog(
            settings.decision_log, settings.decision_log_bytes, tally
        )
        self._shadow = Shadow(settings, settings.shadow, tally) if settings.shadow else None
        self._admission = Admission(settings)
        self._batcher = Batcher()
        self._routes = status_routes(settings, self.follower, tally)
        self._key = api_key()
        self._seconds = {name: tally.histogram("request_seconds", name) for name in ENDPOINTS}
        self._candidates = {name: tally.histogram("candidates", name) for name in ENDPOINTS}
        self._pctr = tally.histogram("pctr")
        self._next_sample = 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        endpoint = _PATHS.get(scope["path"], "other")
        try:
            if self._key and scope["path"] not in _OPEN_PATHS and not _has_key(scope, self._key):
                raise Refusal(401, "send the API key as `Authorization: Bearer KEY` or `X-API-Key: KEY`")
            if endpoint == "other":
                return await self._routes(scope, receive, send)
            if scope["method"] != "POST":
                raise Refusal(405, "use POST")
            status, body = 200, await self._answer(endpoint, await self._admission.read_body(scope, receive))
        except ClientDisconnect:
            self.tally.counts["abandoned",] += 1
            return None
        except Refusal as refusal:
            status, body = refusal.status, _encode(Problem(refusal.detail))
            self.tally.counts[("shed",) if type(refusal) is Overloaded else ("errors", endpoint, str(status))] += 1
        headers = [_JSON, (b"content-length", b"%d" % len(body)), *_EXTRA_HEADERS.get(status, ())]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})
        self.tally.counts["requests", endpoint, str(status)] += 1
        if status == 200:
            self._seconds[endpoint].observe(time.perf_counter() - started)
        return None

    async def _answer(self, endpoint: str, body: bytes) -> bytes:
        engine = self.follower.engine  # read once, so that one version does the whole request
        if engine is None:
            raise Refusal(503, NOT_READY)
        self._admission.take_turn()
        try:
            arranged = engine.arrange(endpoint, body)
            scored = (
                await self._batcher.score(engine, arranged) if len(body) <= SMALL_BODY_BYTES else engine.score(arranged)
            )
            decided = engine.decide(endpoint, scored)
            answer = _encode(engine.answer(decided))
        except (RequestError, msgspec.ValidationError) as error:
            raise Refusal(422, str(error)) from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Refusal(400, f"the body is not valid JSON: {error}") from None
        except Exception:
            logger.exception("request failed")
            raise Refusal(500, "internal error; the service's log has the trace") from None
        pctr = scored.outputs["pctr"]
        self._candidates[endpoint].observe(len(pctr))
        if len(pctr) and (now := time.perf_counter()) > self._next_sample:
            self._sample(engine, scored, now)
        if self._shadow:
            self._shadow.offer(body, pctr)
        if self.decisions and decided.request_id is not None:
            self.decisions.add(encode_decision(body, decided))
        return answer

    def _sample(self, engine: Engine, scored: Scored, now: float) -> None:
        """Look at scores and features for as many requests as a small share of the time allows."""
        self._pctr.observe_all(scored.outputs["pctr"])
        for feature, counts in engine.scorer.encoder.coverage(scored.columns).items():
            for name, count in zip(("feature_values", "feature_missing", "feature_unseen"), counts, strict=True):
                self.tally.counts[name, feature] += count
        earliest = now - _SAMPLING_BURST_SECONDS / _SAMPLING_SHARE
        self._next_sample = max(self._next_sample, earliest) + (time.perf_counter() - now) / _SAMPLING_SHARE


def _has_key(scope: Scope, key: bytes) -> bool:
    headers = dict(scope["headers"])
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    return hmac.compare_digest(token if scheme.lower() == b"bearer" else headers.get(b"x-api-key", b""), key)
