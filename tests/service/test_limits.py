"""What a worker does with clients that send too much, too slowly or in another form. Its memory is capped."""

import gzip
import json
import resource
import shutil
import socket
import weakref
import zlib
from contextlib import suppress
from pathlib import Path

import pytest

from making import FIXTURES, eventually, serving
from topslot.server.connection import MAX_HEAD_BYTES, MAX_PIPELINED
from topslot.server.refusals import Overloaded, refusal_for

HEALTH = b"GET /healthz HTTP/1.1\r\nhost: x\r\n\r\n"


@pytest.fixture(scope="module")
def server():
    with serving(FIXTURES / "models", keep_alive_seconds=1, read_timeout_seconds=1) as running:
        running.worker = running.events("version loaded")[0]["pid"]
        data_pages = int(Path(f"/proc/{running.worker}/statm").read_text().split()[5])
        resource.prlimit(running.worker, resource.RLIMIT_DATA, (data_pages * resource.getpagesize() + (400 << 20),) * 2)
        yield running
        assert len(running.events("version loaded")) == 1 and not running.events("request failed")


def exchange(server, *messages):
    """All that the server says before it hangs up."""
    heard = b""
    with socket.create_connection(("127.0.0.1", server.port), 10) as connection, suppress(ConnectionError):
        for message in messages:
            connection.sendall(message)
        while chunk := connection.recv(1 << 16):
            heard += chunk
    return heard


def with_words(count, candidates=1):
    ads = {"id": list(range(candidates)), "features": {"ad": [0] * candidates}}
    return json.dumps({"context": {"words": ["a"] * count}, "candidates": ads}, separators=(",", ":"))


def test_a_head_has_a_limit(server):
    def head(size):
        return b"GET /healthz HTTP/1.1\r\nhost: x\r\nconnection: close\r\nx: ".ljust(size - 4, b"a") + b"\r\n\r\n"

    assert exchange(server, head(MAX_HEAD_BYTES)).startswith(b"HTTP/1.1 200")
    assert exchange(server, head(MAX_HEAD_BYTES + 1)).startswith(b"HTTP/1.1 431")


def test_pipelining_has_a_limit(server):
    last = HEALTH.replace(b"host: x", b"host: x\r\nconnection: close")
    assert exchange(server, HEALTH * (MAX_PIPELINED - 1) + last).count(b"200 OK") == MAX_PIPELINED
    assert exchange(server, HEALTH * 100_000) == b""


def test_a_lone_line_end_does_not_keep_a_connection_open(server):
    with socket.create_connection(("127.0.0.1", server.port), 10) as connection:
        connection.sendall(HEALTH)
        assert connection.recv(1000).startswith(b"HTTP/1.1 200")
        connection.sendall(b"\r\n")
        assert connection.recv(1000) == b""


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("/score", (4_100_000, 1), "values, and the limit"),
        ("/score", (1_000_001, 1), "1,000,001 tokens"),
        ("/explain", (1, 101), "101 candidates to explain"),
        ("/explain", (1000, 100), "tokens to explain"),
    ],
)
def test_too_much_work_is_refused(server, path, body, message):
    answer = server.post(path, content=with_words(*body))
    assert answer.status_code == 422 and message in answer.json()["detail"]


def test_the_most_tokens_fit_in_the_cap(server):
    assert server.post("/score", content=with_words(1_000_000)).status_code == 200


def test_compressed_bodies_are_limited_as_they_inflate(server):
    def post(content, encoding="gzip"):
        return server.post("/score", content=content, headers={"content-encoding": encoding})

    body = with_words(3).encode()
    assert (
        post(gzip.compress(body)).json() == post(zlib.compress(body), "deflate").json() == post(body, "identity").json()
    )
    stream = zlib.compressobj(wbits=31)
    start, megabyte = (stream.compress(bytes(1 << 20)) + stream.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    wrong = [post(start + megabyte * 1000), post(gzip.compress(body)[:-4]), post(body), post(body, "br")]
    assert [answer.status_code for answer in wrong] == [413, 400, 400, 415]


def test_metrics_outlive_their_folder_and_count_unknown_paths(server):
    assert server.get("/nowhere").json() == {"detail": "Not Found"}
    (folder,) = (file.parent for file in Path("/dev/shm").glob(f"topslot-metrics-*/{server.worker}-*.json"))
    shutil.rmtree(folder, ignore_errors=True)
    eventually(lambda: server.metric('topslot_errors_total{endpoint="other",status="404"}') == 1)


def test_a_refusal_does_not_keep_its_request():
    class Body:
        pass

    def refuse(body):
        try:
            raise Overloaded
        except Overloaded as error:
            refusal = refusal_for(error)  # this frame holds the refusal, whose traceback held this frame
            assert refusal.status == 503

    kept = weakref.ref(body := Body())
    refuse(body)
    del body
    assert kept() is None
