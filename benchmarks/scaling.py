"""Memory against rows, two ranks in two network namespaces (as root), S3 on loopback, and tables over 2 GB."""

import json
import os
import shutil
import subprocess
import sys

import httpx
import polars as pl

import workload
from harness import (
    TOPSLOT,
    WORK,
    epoch_rate,
    free_port,
    load,
    on_core,
    run_parts,
    running,
    show,
    timed,
    topslot_server,
    train,
)

IDS = 100_000


def memory():
    config, rows = workload.config(), {}
    for count in (1_000_000, 10_000_000):
        log = workload.log(count, IDS)
        models, *cost, _ = train(log, config)
        commands = {
            "predict": ["--models", models, "--out", WORK / "out.parquet"],
            "evaluate": ["--models", models],
            "inspect": [],
            "diagnose": ["--config", config, "--report", WORK / "diagnosis.html"],
        }
        costs = {"train": cost} | {
            verb: timed([*TOPSLOT, verb, log, *options])[:2] for verb, options in commands.items()
        }
        pl.scan_parquet(log).drop("tokens").sink_csv(WORK / "log.csv")
        costs["predict, CSV"] = timed([*TOPSLOT, "predict", WORK / "log.csv", *commands["predict"]])[:2]
        for verb, (seconds, megabytes) in costs.items():
            rows.setdefault(verb, []).append(f"{megabytes:,.0f} MB, {1e6 * seconds / count:.1f} µs a row")
    show(["", "1 million rows", "10 million rows"], [[verb, *cells] for verb, cells in rows.items()])


def fifty_million():
    """The cap is on the process's private writable memory."""
    _, seconds, megabytes, _ = train(
        workload.log(50_000_000, IDS), workload.config(), launcher=["prlimit", f"--data={4 << 30}", *TOPSLOT]
    )
    print(f"50 million rows: {seconds:.0f} s, peak {megabytes:,.0f} MB\n")


def ranks():
    log, config, names = (
        workload.log(2_000_000, IDS),
        workload.config(),
        [f"topslot{os.getpid()}{side}" for side in "ab"],
    )
    _, alone_seconds, _, alone = train(log, config, launcher=on_core(0, TOPSLOT))

    def ip(*words):
        subprocess.run(["ip", *map(str, words)], check=True)

    try:
        for name in names:
            ip("netns", "add", name)
        ip("link", "add", "wire", "netns", names[0], "type", "veth", "peer", "name", "wire", "netns", names[1])
        commands, models = [], WORK / "two-ranks"
        shutil.rmtree(models, ignore_errors=True)
        for rank, name in enumerate(names):
            ip("-n", name, "address", "add", f"10.77.0.{rank + 1}/24", "dev", "wire")
            for device in ("wire", "lo"):
                ip("-n", name, "link", "set", device, "up")
            launch = [
                sys.executable,
                "-m",
                "torch.distributed.run",
                "--nnodes=2",
                f"--node-rank={rank}",
                "--master-addr=10.77.0.1",
            ]
            work = ["-m", "topslot", "train", log, "--config", config, "--models", models, "--json"]
            commands.append(
                on_core(rank, ["ip", "netns", "exec", name, "env", "GLOO_SOCKET_IFNAME=wire", *launch, *work])
            )
        with subprocess.Popen(commands[1]):
            seconds, _, output = timed(commands[0])
    finally:
        for name in names:
            ip("netns", "delete", name)
    runs = {"one rank, one core": (alone, alone_seconds), "two ranks, a core each": (json.loads(output), seconds)}
    rows = [
        [name, f"{epoch_rate(result):,.0f}", f"{took:.0f}", f"{result['metrics']['log_loss']:.5f}"]
        for name, (result, took) in runs.items()
    ]
    show(["", "Rows a second in the epoch", "Whole command, s", "Held-out log loss"], rows)


def s3():
    """Needs SeaweedFS's `weed` on the PATH."""
    shutil.rmtree(folder := WORK / "seaweed", ignore_errors=True)
    folder.mkdir()
    keys = {"accessKey": "benchmark", "secretKey": "benchmark"}
    identities = [{"name": "user", "credentials": [keys], "actions": ["Admin", "Read", "List", "Write"]}]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    ports = {name: free_port() for name in ("master", "volume", "filer", "s3")}
    options = [
        f"-{name}.port{kind}={port if not kind else free_port()}"
        for name, port in ports.items()
        for kind in ("", ".grpc")
    ]
    command = [
        "weed",
        "server",
        "-s3",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        f"-dir={folder}",
        f"-s3.config={folder}/s3.json",
        *options,
    ]
    with running(command, f"http://127.0.0.1:{ports['s3']}/status", cwd=folder):
        for day in range(2):
            rows = workload.rows(40_000, 1000, start=40_000 * day).drop("tokens")
            rows.write_parquet(folder / "part.parquet") if day else rows.write_csv(folder / "part.csv")
            name = "part.parquet" if day else "part.csv"
            address = f"http://127.0.0.1:{ports['filer']}/buckets/clicks/log/day={day}/{name}"
            httpx.put(address, content=(folder / name).read_bytes(), trust_env=False, timeout=60).raise_for_status()
        os.environ.update(
            AWS_ENDPOINT_URL=f"http://127.0.0.1:{ports['s3']}",
            AWS_ACCESS_KEY_ID=keys["accessKey"],
            AWS_SECRET_ACCESS_KEY=keys["secretKey"],
            AWS_REGION="us-east-1",
            AWS_ALLOW_HTTP="true",
        )
        print("Rows trained from S3:", train("s3://clicks/log", workload.config())[3]["training"]["rows"], "\n")


def large_tables():
    config = WORK / "wide.toml"
    config.write_text(workload.config().read_text().replace("embedding = 16", "embedding = 512"))
    config.write_text(config.read_text().replace("[256, 128, 64]", "[16]"))
    models, *_ = train(workload.log(1_000_000, 6_000_000), config)
    size = next(models.glob("*/model.onnx.data")).stat().st_size / 2**30
    with topslot_server(models) as (url, _):
        rate = load(f"{url}/score", workload.bodies(workload.as_columns, 100, ids=6_000_000))["rate"]
    shutil.rmtree(models)
    print(f"{size:.1f} GiB of weights: {rate:,.0f} requests a second at 100 candidates\n")


if __name__ == "__main__":
    run_parts(__doc__, memory, fifty_million, ranks, s3, large_tables)
