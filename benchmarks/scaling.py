"""Fifty million rows, two ranks in two network namespaces (as root), and tables over 2 GB."""

import json
import os
import shutil
import subprocess
import sys
from statistics import median

import workload
from harness import TOPSLOT, WORK, epoch_rate, load, on_core, run_parts, show, timed, topslot_server, train

IDS = 100_000


def fifty_million():
    """The cap is on the process's private writable memory."""
    _, seconds, megabytes, _ = train(
        workload.log(50_000_000, IDS), workload.config(), launcher=["prlimit", f"--data={4 << 30}", *TOPSLOT]
    )
    print(f"50 million rows: {seconds:.0f} s, peak {megabytes:,.0f} MB\n")


def ranks():
    """Three turns each, since the host's speed drifts."""
    log, config = workload.log(10_000_000, IDS), workload.config()

    def one_rank():
        _, seconds, _, result = train(log, config, launcher=on_core(0, TOPSLOT))
        return seconds, result

    turns = [(one_rank(), two_ranks(log, config)) for _ in range(3)]
    rows, medians = [], []
    for name, runs in zip(("one rank, one core", "two ranks, a core each"), zip(*turns, strict=True), strict=True):
        seconds, results = zip(*runs, strict=True)
        rates = " / ".join(f"{epoch_rate(result):,.0f}" for result in results)
        rows.append(
            [name, rates, " / ".join(f"{took:.0f}" for took in seconds), f"{results[0]['metrics']['log_loss']:.5f}"]
        )
        medians.append(median(seconds))
    show(["", "Rows a second in the epoch", "Whole command, s", "Held-out log loss"], rows)
    print(f"By the medians, two ranks are {medians[0] / medians[1]:.2f}x as fast\n")


def two_ranks(log, config):
    """Seconds, and what `train --json` printed."""
    names = [f"topslot{os.getpid()}{side}" for side in "ab"]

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
    return seconds, json.loads(output)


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
    run_parts(__doc__, fifty_million, ranks, large_tables)
