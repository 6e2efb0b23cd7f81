"""Model changes, stress and monitoring, against real processes."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from collections import Counter

import httpx
import pytest

from making import FIXTURES, clone_version, decisions_in, edit_manifest, eventually, serving
from topslot.server.admission import Admission
from topslot.server.balance import Balancer
from topslot.server.loop import Loop
from topslot.server.metrics import Metrics
from topslot.server.refusals import Overloaded
from topslot.server.supervisor import listen
from topslot.versions.manifest import read_manifest, write_manifest
from topslot.versions.store import ModelStore


def test_workers_follow_the_pointer_and_refuse_damage(models):
    store = ModelStore(models)
    first = store.current()
    for name in ("good", "truncated", "newer", "strange"):
        clone_version(models, first, name)
    os.truncate(models / "truncated/model.onnx.data", 10)
    edit_manifest(models / "newer", format=99)
    manifest = read_manifest(strange := models / "strange")
    manifest.encoder.features[0] = manifest.encoder.features[0].model_copy(update={"kind": "path"})
    write_manifest(strange, manifest)
    with serving(models, workers=2) as server:
        body = server.example()
        store.promote("good")
        eventually(lambda: server.metric('topslot_model_workers{method="adversarial",version="good"}') == 2)
        for name, reason in (("truncated", "checksum"), ("newer", "upgrade topslot"), ("strange", "feature `path`")):
            store.promote(name)
            refusals = eventually(
                lambda name=name: [e for e in server.events("version refused") if e["version"] == name]
            )
            assert reason in refusals[0]["reason"]
            assert server.post("/rank", json=body).json()["model"] == "good"
        assert server.metric("topslot_model_refusals_total") >= 2
        assert store.prune(keep=0) == [first, "truncated"]
    with serving(models) as restarted:
        assert restarted.get("/model").json()["version"] == "good"


def test_it_waits_for_a_first_version(models):
    version = (models / "current").read_text()
    (models / "current").unlink()
    with serving(models) as server:
        assert [server.get(path).status_code for path in ("/healthz", "/readyz", "/openapi.json")] == [200, 503, 200]
        assert server.post("/score", json={"candidates": []}).status_code == 503
        (models / "current").write_text(version)
        eventually(lambda: server.get("/readyz").status_code == 200)


def test_counts_add_up_and_a_hung_worker_is_replaced(models, tmp_path):
    with serving(models, workers=2, decision_log=tmp_path / "decisions") as server:
        body = server.example()
        body["candidates"][0]["features"] |= {"ad_id": "a secret id", "hist_ctr": None}
        clients = [httpx.Client(base_url=server.url, trust_env=False) for _ in range(8)]
        assert all(client.post("/rank", json=body).status_code == 200 for client in clients)
        assert server.metric('topslot_requests_total{endpoint="rank",status="200"}') == 8
        assert server.metric("topslot_pctr_count") == 16
        assert server.metric('topslot_feature_unseen_total{feature="ad_id"}') == 8
        assert server.metric('topslot_feature_missing_total{feature="hist_ctr"}') == 8
        assert len(decisions_in(*(tmp_path / "decisions").iterdir())) == 8
        os.kill(server.events("version loaded")[0]["pid"], signal.SIGSTOP)
        eventually(lambda: len(server.events("version loaded")) == 3, 30)
        assert server.metric('topslot_requests_total{endpoint="rank",status="200"}') == 8
        assert "secret" not in server.output()


def test_a_busier_worker_lets_one_of_several_connections_go(tmp_path):
    balancer, closed = Balancer(tmp_path), []
    for others_load in (5, 0):
        (tmp_path / "1.load").write_text(str(others_load))
        sum(range(2_000_000))
        balancer.compare()
        closed.append([client for client in "aabcb" if balancer.is_busier and balancer.lets_go(client)])
    assert closed == [[], ["b"]]


def test_an_old_connection_is_closed():
    with serving(FIXTURES / "models", connection_age_seconds=1) as server:
        assert "connection" not in server.get("/healthz").headers
        eventually(lambda: server.get("/healthz").headers.get("connection") == "close")


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="this host has no IPv6")
def test_the_address_for_all_of_ipv6_takes_ipv4_too():
    with listen("::", 0) as listener:
        socket.create_connection(("127.0.0.1", listener.getsockname()[1]), 10).close()
        assert listener.accept()[1][0] == "::ffff:127.0.0.1"


def test_the_key_guards_all_but_the_health_checks(models):
    with serving(models, api_key="sesame") as server:
        paths = ["/healthz", "/readyz", "/model", "/metrics", "/openapi.json", "/score"]
        assert [server.get(path).status_code for path in paths] == [200, 200, 401, 401, 401, 401]
        keys = [{"authorization": "Bearer sesame"}, {"x-api-key": "sesame"}, {"x-api-key": "sesam"}]
        assert [server.get("/model", headers=key).status_code for key in keys] == [200, 200, 401]
        assert "sesame" not in server.output()


def test_a_slow_client_holds_nothing_up_and_sigterm_drains(models):
    with serving(models, read_timeout_seconds=2) as server:
        body = json.dumps(server.example()).encode()
        head = b"POST /rank HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n" % len(body)
        with socket.create_connection(("127.0.0.1", server.port), 10) as stalled:
            stalled.sendall(head)
            assert server.post("/rank", content=body).status_code == 200
            assert stalled.recv(100) == b""
        with socket.create_connection(("127.0.0.1", server.port), 10) as midway:
            midway.sendall(head + body[:10])
            server.metric("topslot")  # by its end the worker has begun that request
            server.process.terminate()
            eventually(lambda: server.events("draining"))
            midway.sendall(body[10:])
            assert midway.recv(100).startswith(b"HTTP/1.1 200")
        assert server.process.wait(10) == 0


def test_clients_that_offer_http2_go_away_or_linger_after_a_refusal(models):
    with serving(models, keep_alive_seconds=1) as server:
        offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAEAAEAA"}
        assert server.post("/rank", json=server.example(), headers=offer).status_code == 200
        with socket.create_connection(("127.0.0.1", server.port), 10) as leaving:
            leaving.sendall(b"POST /rank HTTP/1.1\r\nhost: x\r\ncontent-length: 9\r\n\r\n{")
        with socket.create_connection(("127.0.0.1", server.port), 10) as lingering:
            lingering.sendall(b"PUT /rank HTTP/1.1\r\nhost: x\r\ncontent-length: 2\r\n\r\n")
            assert lingering.recv(100).startswith(b"HTTP/1.1 405")
            lingering.sendall(b"{}")
            assert lingering.makefile("rb").read().endswith(b'"use POST"}')  # it returns once the server hangs up
        assert (server.metric("topslot_abandoned_total"), server.metric("topslot_errors_total")) == (1, 1)


def test_the_series_of_versions_long_gone_are_dropped(tmp_path, trained):
    metrics = Metrics(tmp_path)
    for version in "abcdefgh":
        metrics.serve([trained.manifest.model_copy(update={"version": version})])
        metrics.histograms["version_seconds", version].observe(0.01)
        metrics.counts["version_errors", version, "422"] += 1
    metrics.publish()
    assert [f'version="{version}"'.encode() in metrics.render() for version in "abch"] == [False, False, True, True]


def test_a_turn_sheds_what_it_cannot_reach_in_time():
    async def turns():
        admission = Admission(max_wait_ms=1e-6)
        for _ in range(2):
            for _ in range(16):
                admission.take_turn()
            with pytest.raises(Overloaded):
                admission.take_turn()
            await asyncio.sleep(0)

    asyncio.run(turns())


def test_overload_gets_503_with_retry_after(models):
    with serving(models, max_wait_ms=1e-6) as server:
        worker, body = server.events("version loaded")[0]["pid"], json.dumps(server.example()).encode()
        clients = [socket.create_connection(("127.0.0.1", server.port), 10) for _ in range(40)]
        server.metric("topslot")  # by its end the worker has every connection
        os.kill(worker, signal.SIGSTOP)
        for client in clients:
            client.sendall(b"POST /rank HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))
        os.kill(worker, signal.SIGCONT)
        answers = [client.recv(4096) for client in clients]
        kinds = Counter((answer[9:12], b"retry-after" in answer) for answer in answers)
        assert set(kinds) == {(b"200", False), (b"503", True)} and kinds[b"200", False] >= 16
        assert server.metric("topslot_shed_total") == kinds[b"503", True]
        assert server.post("/rank", content=body).status_code == 200


def test_waiting_connections_are_accepted_within_a_few_turns():
    async def accepted_in(turns):
        transports = []

        class Kept(asyncio.Protocol):
            connection_made = transports.append

        listener = listen("127.0.0.1", 0)
        clients = [socket.create_connection(listener.getsockname(), 10) for _ in range(50)]
        server = await asyncio.get_running_loop().create_server(Kept, sock=listener)
        for _ in range(turns):
            await asyncio.sleep(0)
        for opened in (server, *clients, *transports):
            opened.close()
        return len(transports)

    with asyncio.Runner(loop_factory=Loop) as runner:
        assert runner.run(accepted_in(10)) == 50


def test_a_shadow_version_shows_in_metrics_only(models):
    current = ModelStore(models).current()
    clone_version(models, current, "shadow")
    with serving(models, shadow="shadow", shadow_share=1) as server:
        assert server.post("/rank", json=server.example()).json()["model"] == current
        eventually(lambda: server.metric('topslot_shadow_requests_total{result="scored"}') == 1)
        assert server.metric("topslot_shadow_pctr_ratio_sum") == pytest.approx(2)


def test_the_service_loads_no_training_library():
    code = "import sys, topslot.cli, topslot.server.worker; topslot.cli.build_app(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "polars", "scipy"} & set(loaded)
