"""Logs in a real S3 server on loopback."""

import json
import shutil
import socket
import subprocess
from compression import zstd
from contextlib import ExitStack, suppress

import httpx
import pytest

from making import SHUFFLED_COLUMNS, config_of, eventually, read_log, shuffled_log
from topslot.decisions.records import MARK
from topslot.errors import LogError
from topslot_training.data.joins.records import is_decision_log

pytestmark = pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS's `weed` is not on the PATH")


@pytest.fixture
def upload(tmp_path, monkeypatch):
    """Puts a file in the bucket `clicks`, at which the AWS_* variables then point."""
    user = {"name": "user", "credentials": [{"accessKey": "key", "secretKey": "secret"}], "actions": ["Read", "List"]}
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [user]}))
    names = [f"{server}.port{kind}" for server in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    with ExitStack() as held:
        ports = {name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}
    options = ports | {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "master.telemetry": "false", "s3.config": "s3.json"}
    options["s3.port.iceberg"] = 0
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    variables = {"ENDPOINT_URL": endpoint, "ACCESS_KEY_ID": "key", "SECRET_ACCESS_KEY": "secret", "ALLOW_HTTP": "true"}
    for name, value in (variables | {"REGION": "us-east-1"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)

    def ready():
        with suppress(httpx.TransportError):
            return httpx.get(f"{endpoint}/status", trust_env=False).is_success

    def put(name, content):
        address = f"http://127.0.0.1:{ports['filer.port']}/buckets/clicks/{name}"
        httpx.put(address, content=content, trust_env=False, timeout=60).raise_for_status()

    command = ["weed", "server", "-s3", "-dir=.", *(f"-{name}={value}" for name, value in options.items())]
    with subprocess.Popen(command, cwd=tmp_path) as server:
        try:
            eventually(ready, 120)
            yield put
        finally:
            server.kill()


def test_a_folder_a_glob_and_a_file(upload, tmp_path):
    frame, config = shuffled_log(250), config_of(SHUFFLED_COLUMNS, categorical=["ad", "day"])
    frame.write_parquet(tmp_path / "part.parquet")
    upload("log/day=1/part.csv", frame.write_csv())
    upload("log/day=2/part.jsonl", frame.write_ndjson())
    upload("log/day=3/part.parquet", (tmp_path / "part.parquet").read_bytes())
    upload("log/_SUCCESS", "done")
    upload("log/_temporary/0/part.csv", frame.write_csv())
    upload("log/day=1/.spark-staging-7/part.csv", frame.write_csv())
    upload("delta/_delta_log/0.json", "{}")
    upload("delta/part.csv", frame.write_csv())
    whole = read_log("s3://clicks/log", config)
    assert (whole.clicks.sum(), whole.sample["feature:day"].n_unique()) == (3 * frame["click"].sum(), 3)
    assert [read_log(f"s3://clicks/log/{tail}", config).rows for tail in ("*/*.csv", "day=3/part.parquet")] == [
        1000
    ] * 2
    with pytest.raises(LogError, match="in the Delta format"):
        read_log("s3://clicks/delta", config)
    whole_file = zstd.compress(MARK + b" 2}\n")
    upload("decisions-1.jsonl.zst", whole_file[:-3])
    with pytest.raises(LogError, match="was copied while it was open"):
        is_decision_log("s3://clicks/decisions-1.jsonl.zst")
    with pytest.raises(LogError, match="s3://clicks/absent"):
        read_log("s3://clicks/absent", config)
