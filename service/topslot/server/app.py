"""The ASGI application. Requests to score are answered here, and every other one goes on to FastAPI."""

import re
from time import perf_counter

import msgspec
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from topslot.api.responses import response_of
from topslot.server import inference_http
from topslot.server.admission import check_key
from topslot.server.balance import Balancer
from topslot.server.bodies import BodyReader
from topslot.server.dispatcher import Dispatcher
from topslot.server.explaining import Explainer
from topslot.server.refusals import Refusal, refusal_for
from topslot.server.routes import OPEN_PATHS
from topslot.settings import Settings, api_key

_ENDPOINTS = {"/score": "score", "/rank": "rank", "/explain": "explain"}
_INFER = re.compile(r"/v2/models/(?P<name>[^/]+)(?:/versions/(?P<version>[^/]+))?/infer")
_JSON = [(b"content-type", b"application/json")]

_encode = msgspec.json.Encoder().encode


class App:
    """Checks the key, reads the body, and hands it to the dispatcher."""

    def __init__(self, settings: Settings, dispatcher: Dispatcher, balancer: Balancer, routes: ASGIApp) -> None:
        self._settings, self._dispatcher, self._routes, self._key = settings, dispatcher, routes, api_key()
        self._balancer = balancer
        self._bodies, self._explainer = BodyReader(settings.max_body_bytes), Explainer()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._routes(scope, receive, send)
        started, path, headers, dispatcher = perf_counter(), scope["path"], dict(scope["headers"]), self._dispatcher
        infer = None if path in _ENDPOINTS else _INFER.fullmatch(path)
        endpoint = "infer" if infer else _ENDPOINTS.get(path, "other")
        answer_headers = _JSON
        try:
            if self._key and path not in OPEN_PATHS:
                check_key(self._key, headers.get(b"authorization", b""), headers.get(b"x-api-key", b""))
            if endpoint == "other":
                return await self._routes(scope, receive, send)
            if scope["method"] != "POST":
                raise Refusal(405, "use POST", {"allow": "POST"})
            body = await self._bodies.read(headers, receive)
            dispatcher.admission.take_turn()
            if b"content-encoding" in headers:
                body = self._bodies.inflate(body, headers[b"content-encoding"])
            if infer:
                answer, answer_headers = await inference_http.infer(
                    self._settings, dispatcher, infer["name"], infer["version"], headers, body
                )
            elif endpoint == "explain":
                answer = _encode(await self._explainer.explain(dispatcher.watcher.ready().assign(body)[0], body))
            else:
                answer = _encode(await dispatcher.decide(endpoint, body, len(body), response_of))
            dispatcher.count_answer(endpoint, started)
        except ClientDisconnect:
            dispatcher.metrics.counts["abandoned",] += 1
            return None
        except Exception as error:
            refusal = refusal_for(error)
            dispatcher.count_refusal(endpoint, refusal)
            return await refusal.as_response(path)(scope, receive, send)
        answer_headers = [*answer_headers, (b"content-length", b"%d" % len(answer))]
        if self._balancer.is_busier and self._balancer.lets_go(scope["client"]):
            answer_headers.append((b"connection", b"close"))
        await send({"type": "http.response.start", "status": 200, "headers": answer_headers})
        return await send({"type": "http.response.body", "body": answer})
