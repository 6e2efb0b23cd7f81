"""The service under model swaps, overload and a lost replica, and the alerts that tell of faults."""

import asyncio
import base64
import gc
import os
import shutil
import time
from contextlib import ExitStack
from pathlib import Path

import grpc
import httpx
import numpy as np
import uvloop

import workload
from harness import (
    HERE,
    WORK,
    free_port,
    load,
    megabytes,
    result_of,
    run_parts,
    running,
    show,
    start_load,
    topslot_server,
    workers_of,
)
from topslot.features.encoder import VOCABULARY
from topslot.versions.store import ModelStore
from workload import as_columns, as_inputs, bodies


def footprint(supervisor):
    (worker,) = workers_of(supervisor)
    return f"{megabytes(worker, 'Anonymous')} MB, {len(list(Path(f'/proc/{worker}/fd').iterdir()))} descriptors"


def swaps():
    shutil.rmtree(models := WORK / "swapping", ignore_errors=True)
    store = ModelStore(shutil.copytree(workload.model(), models))
    versions = [store.current(), shutil.copytree(store.folder(), models / "copy").name]
    os.sync()  # or the first promotion would write these copies out
    with topslot_server(models) as (url, server):
        usual = load(f"{url}/score", bodies(as_columns, 100), 5)
        rows = [["before", 0, f"{usual['p99']:.1f}", footprint(server)]]

        def swap():
            versions.reverse()
            store.promote(versions[0])

        def start_or_stop_split():
            store.stop_split() if store.split() else store.start_split(versions[1], 0.5, by="user")

        for name, change, count in (("swaps", swap, 20), ("starts and stops of a split", start_or_stop_split, 10)):
            wrk = start_load(f"{url}/score", bodies(as_columns, 100), count * 3 // 4)
            for _ in range(count):
                change()
                time.sleep(0.7)
            found = result_of(wrk)
            rows.append([f"{count} {name}", found["failed"], f"{found['p99']:.1f}", footprint(server)])
        loads = next(
            line for line in httpx.get(f"{url}/metrics").text.splitlines() if line.startswith("topslot_model_loads")
        )
    show(["Changes", "Requests lost", "p99, ms", "Worker afterwards"], rows)
    print(loads, "\n")


async def on_schedule(one, requests, rate, seconds):
    """Starts `one` for each request in turn, whether or not earlier ones were answered."""
    async with asyncio.TaskGroup() as group:
        started = time.perf_counter()
        for index in range(int(rate * seconds)):
            await asyncio.sleep(max(0, started + index / rate - time.perf_counter()))
            group.create_task(one(requests[index % len(requests)]))


def tally(found):
    """How many were served and shed, and the p99 of each in milliseconds."""
    served, shed = (found[found[:, 0] == status, 1] for status in (200, 503))
    p99s = [f"{1000 * np.quantile(times, 0.99):.0f}" if len(times) else "" for times in (served, shed)]
    return [len(served), len(shed), *p99s]


async def open_loop(port, requests, rate, seconds):
    """Returns (status, seconds) of each request."""
    idle, found = [], []

    async def one(request):
        started = time.perf_counter()
        reader, writer = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", port)
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(head.split(b"content-length: ")[1].split()[0]))
        found.append((int(head[9:12]), time.perf_counter() - started))
        idle.append((reader, writer))

    await on_schedule(one, requests, rate, seconds)
    for _, writer in idle:
        writer.close()
    return np.array(found)


def overload():
    lines = bodies(as_columns, 1000).read_bytes().splitlines()
    requests = [
        b"POST /score HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body) for body in lines
    ]
    with topslot_server(workload.model()) as (url, server):
        load(f"{url}/score", bodies(as_columns, 1000))  # to warm up
        capacity, port, rows = load(f"{url}/score", bodies(as_columns, 1000))["rate"], int(url.rpartition(":")[2]), []
        os.sched_setaffinity(0, {1})

        async def health(seconds):
            async with httpx.AsyncClient(trust_env=False) as client:
                return max(
                    [
                        (await asyncio.sleep(1), (await client.get(f"{url}/healthz")).elapsed.total_seconds())[1]
                        for _ in range(seconds)
                    ]
                )

        async def phase(share, seconds):
            return await asyncio.gather(open_loop(port, requests, share * capacity, seconds), health(seconds))

        for name, share, seconds in (("before", 0.4, 4), ("overload", 3, 20), ("2 s later", 0.4, 4)):
            time.sleep(2 * (name == "2 s later"))
            gc.disable()  # this client's own pauses would count as the service's
            found, slowest = uvloop.run(phase(share, seconds))
            rows.append([f"{name}, {share}x capacity", *tally(found), f"{1000 * slowest:.0f}", footprint(server)])
        os.sched_setaffinity(0, {0, 1})
    show(
        ["Load", "200s", "503s", "p99 of 200s, ms", "p99 of 503s, ms", "Slowest /healthz, ms", "Worker afterwards"],
        rows,
    )


async def open_grpc_loop(address, requests, rate, seconds):
    """As `open_loop`, with gRPC's statuses told as HTTP's."""
    found = []
    async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        infer = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")

        async def one(request):
            started = time.perf_counter()
            code = await infer(request).code()
            found.append(({"OK": 200, "UNAVAILABLE": 503}[code.name], time.perf_counter() - started))

        await on_schedule(one, requests, rate, seconds)
    return np.array(found)


def grpc_overload():
    path = bodies(as_inputs, 1000, grpc=True)
    requests, address = list(map(base64.b64decode, path.read_bytes().splitlines())), f"127.0.0.1:{free_port()}"
    with topslot_server(workload.model(), "--grpc-port", address.partition(":")[2]):
        capacity = load(f"grpc://{address}", path, 2)["rate"]
        os.sched_setaffinity(0, {1})
        rows = [
            [f"{share}x capacity", *tally(uvloop.run(open_grpc_loop(address, requests, share * capacity, seconds)))]
            for share, seconds in ((0.4, 2), (3, 8))
        ]
        os.sched_setaffinity(0, {0, 1})
    show(["Load over gRPC", "Answered", "Shed", "p99 of the answered, ms", "p99 of the shed, ms"], rows)


def deployed(name, servers):
    """A file from deploy/, with these servers for its two replicas."""
    text = (HERE.parent / "deploy" / name).read_text()
    for replica, (url, _) in zip("ab", servers, strict=True):
        text = text.replace(f"replica-{replica}:8000", url.removeprefix("http://"))
    return text


def replicas():
    rows = []
    for stopped, how in ((0, "terminate"), (1, "terminate"), (0, "kill")):
        with ExitStack() as stack:
            servers, port = [stack.enter_context(topslot_server(workload.model())) for _ in range(2)], free_port()
            config = deployed("nginx.conf", servers).replace("listen 8080", f"listen 127.0.0.1:{port}")
            (WORK / "nginx.conf").write_text(f"daemon off; pid {WORK}/nginx.pid;\n{config}")
            stack.enter_context(
                running(["nginx", "-c", WORK / "nginx.conf", "-e", "stderr"], f"http://127.0.0.1:{port}/readyz")
            )
            wrk = start_load(f"http://127.0.0.1:{port}/rank", bodies(as_columns, 100, True), 4)
            time.sleep(1)
            os.killpg(servers[stopped][1].pid, 9) if how == "kill" else servers[stopped][1].terminate()
            found = result_of(wrk)
            rows.append([f"{how} replica {'ab'[stopped]}", found["requests"], found["failed"]])
    show(["Behind nginx", "Requests", "Lost"], rows)


def alerts():
    """Prometheus with the files in deploy/ watches two replicas. One stops; the other is offered a bad version."""
    shutil.rmtree(folder := WORK / "alerting", ignore_errors=True)
    store = ModelStore(shutil.copytree(workload.model(), folder / "models"))
    with ExitStack() as stack:
        servers = [stack.enter_context(topslot_server(store.root)) for _ in range(2)]
        shutil.copy(HERE.parent / "deploy/alerts.yml", folder)
        (folder / "prometheus.yml").write_text(deployed("prometheus.yml", servers))
        address = f"127.0.0.1:{free_port()}"
        command = [
            "prometheus",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={address}",
        ]
        stack.enter_context(running(command, f"http://{address}/-/ready", cwd=folder))

        def states(after):
            time.sleep(after)
            (group,) = httpx.get(f"http://{address}/api/v1/rules", trust_env=False).json()["data"]["groups"]
            return {rule["name"]: f"{rule['state']}, {rule['health']}" for rule in group["rules"]}

        before = states(after=30)
        servers[0][1].terminate()
        (shutil.copytree(store.folder(), store.root / "broken") / VOCABULARY).unlink()
        store.promote("broken")
        after = states(after=90)
    show(["Alert", "Healthy", "After the faults"], [[name, before[name], after[name]] for name in before])


if __name__ == "__main__":
    run_parts(__doc__, swaps, overload, grpc_overload, replicas, alerts)
