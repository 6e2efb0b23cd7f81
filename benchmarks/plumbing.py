"""What the service's own plumbing earns over stock uvicorn, and how it treats hung workers and outsized requests."""

import gzip
import json
import os
import re
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from statistics import median

import httpx

import workload
from harness import (
    HERE,
    TOPSLOT,
    free_port,
    in_turns,
    megabytes,
    on_core,
    result_of,
    run_parts,
    running,
    show,
    start_load,
    timed,
    topslot_server,
    workers_of,
)
from workload import as_columns, bodies


@contextmanager
def stock_server(models, *options, core=0):
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        "stock_uvicorn:app",
        "--factory",
        "--app-dir",
        HERE / "peers",
        "--port",
        port,
    ]
    command += ["--no-access-log", "--no-proxy-headers", "--no-server-header", "--ws", "none", *options]
    with tempfile.TemporaryDirectory() as metrics:
        variables = os.environ | {"PEER_TOPSLOT_MODELS": str(models), "PEER_METRICS": metrics}
        with running(command if core is None else on_core(core, command), f"{url}/readyz", env=variables) as process:
            yield url, process


SERVERS = {"topslot serve": topslot_server, "stock uvicorn": stock_server}


def throughput():
    with ExitStack() as stack:
        urls = {name: stack.enter_context(server(workload.model()))[0] for name, server in SERVERS.items()}
        found = [
            in_turns({name: (f"{url}/score", bodies(as_columns, size)) for name, url in urls.items()}, 3)
            for size in (1, 100)
        ]
    show(
        ["Requests a second", "1 candidate", "100"],
        [[name, *(f"{one[name]['rate']:,.0f}" for one in found)] for name in urls],
    )


def connections_by_worker(url):
    command = ["ss", "-tnpH", "state", "established", f"sport = :{url.rpartition(':')[2]}"]
    sockets = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return sorted(Counter(re.findall(r"pid=(\d+)", sockets)).values(), reverse=True)


def balance(workers=4, bursts=5):
    """A burst of connections arrives, and is kept busy for two seconds."""
    rows = []
    for name, server in SERVERS.items():
        with server(workload.model(), "--workers", workers, core=None) as (url, _):
            time.sleep(4)  # until every worker has started
            spreads = []
            for _ in range(bursts):
                wrk = start_load(f"{url}/score", bodies(as_columns, 100), 2, connections=8)
                time.sleep(1.8)
                spreads.append([*connections_by_worker(url), *[0] * workers][:workers])
                result_of(wrk)
        idle = sum(spread.count(0) for spread in spreads) / (workers * bursts)
        rows.append([name, ", ".join("/".join(map(str, spread)) for spread in spreads), f"{idle:.0%}"])
    show(["8 connections", "On each worker, in five bursts", "Workers left idle"], rows)


def hung():
    with topslot_server(workload.model()) as (url, server):
        os.kill(workers_of(server)[0], signal.SIGSTOP)
        replaced = httpx.get(f"{url}/readyz", trust_env=False, timeout=60).raise_for_status().elapsed.total_seconds()
        os.kill(workers_of(server)[0], signal.SIGSTOP)
        started = time.monotonic()
        server.terminate()
        server.wait(60)
    ended = time.monotonic() - started
    print(f"A stopped worker is replaced in {replaced:.1f} s. With one stopped, SIGTERM takes {ended:.1f} s.\n")


def outsized():
    """Each goes to a fresh worker that may take 400 MB more. The status is blank where the connection was closed."""
    context, ads = next(workload.requests(1, lists=True))

    def post(body, header=b""):
        return b"POST /score HTTP/1.1\r\nhost: x\r\n%bcontent-length: %d\r\n\r\n%b" % (header, len(body), body)

    def with_tokens(count):
        body = as_columns(context, ads)
        body["candidates"]["features"]["tokens"] = [["a"] * count]
        return post(json.dumps(body, separators=(",", ":")).encode())

    cases = {
        "a million tokens, the limit": with_tokens(1_000_000),
        "16 MB of tokens": with_tokens(4_100_000),
        "16 MB of candidates": post(b'{"candidates":[%b{"id":1}]}' % (b'{"id":1},' * 1_800_000)),
        "a gigabyte in gzip": post(gzip.compress(bytes(1 << 30), 1), b"content-encoding: gzip\r\n"),
        "a header of 43 MiB": post(b"{}", b"x: " + b"a" * (43 << 20) + b"\r\n"),
        "a million pipelined requests": b"GET /healthz HTTP/1.1\r\nhost: x\r\n\r\n" * 1_000_000,
    }
    rows = []
    for name, request in cases.items():
        with topslot_server(workload.model(100_000, lists=True)) as (url, server):
            (worker,) = workers_of(server)
            resource.prlimit(worker, resource.RLIMIT_DATA, ((megabytes(worker, "VmData", "status") + 400) << 20,) * 2)
            started, status = time.perf_counter(), b""
            with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), 30) as connection:
                with suppress(ConnectionError):
                    connection.sendall(request)
                with suppress(ConnectionError):
                    status = connection.recv(100)[9:12]
            rows.append([name, status.decode(), f"{1000 * (time.perf_counter() - started):.0f}"])
            assert workers_of(server) == [worker], "the worker died"
    show(["Request", "Status", "ms"], rows)


def help_time():
    seconds = median(timed([*TOPSLOT, "--help"])[0] for _ in range(9))
    print(f"`topslot --help` takes {seconds:.2f} s\n")


if __name__ == "__main__":
    run_parts(__doc__, throughput, balance, hung, outsized, help_time)
