"""The pages on serving, run in a shell as they stand, against the service that they start."""

import json
import os
import re
import runpy
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from making import eventually
from topslot.server.metrics import COUNTERS, HISTOGRAMS, MEANS
from topslot.versions.store import ModelStore

ROOT = Path(__file__).parents[1]


def shape(value):
    if isinstance(value, dict):
        return {key: shape(item) for key, item in value.items()}
    return [shape(item) for item in value] if isinstance(value, list) else type(value)


class Reader:
    """Types each block of a page, in the current folder. Only the port differs."""

    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self._variables = os.environ | {"PATH": path, "no_proxy": "*", "TOPSLOT_PORT": str(self.port)}
        self._variables |= {"TOPSLOT_WORKERS": "1", "TOPSLOT_DRAIN_SECONDS": "0"}
        self.shells = []
        Path("variables").touch()

    def follow(self, page):
        """What each command printed, and each program's variables. A block of JSON is the answer to the one before."""
        results = []
        for language, text in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL):
            text = text.replace("localhost:8000", f"localhost:{self.port}")
            if language == "sh":
                results.append(self._run(text))
                eventually(self._serves_the_current_version, 60)
            elif language == "python":
                Path("example.py").write_text(text)
                results.append(runpy.run_path("example.py"))
            elif language == "json":
                assert shape(json.loads(results[-1])) == shape(json.loads(text))
        return results

    def _run(self, commands):
        script = f"set -ea; . ./variables\n{commands}\nexport -p > variables"
        with Path("output").open("w") as output:
            shell = subprocess.Popen(["bash", "-c", script], stdout=output, env=self._variables, start_new_session=True)
        self.shells.append(shell)
        assert shell.wait() == 0, commands
        return Path("output").read_text()

    def _serves_the_current_version(self):
        with suppress(httpx.TransportError):
            answer = httpx.get(f"http://127.0.0.1:{self.port}/readyz", trust_env=False).json()
            return answer.get("model") == ModelStore("models").current()


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield (reader := Reader())
    with suppress(ProcessLookupError):
        os.killpg(reader.shells[0].pid, signal.SIGTERM)  # the first block leaves the service running


def test_the_pages_on_serving(reader, capsys):
    *_, refusal = reader.follow("http-api.md")
    assert json.loads(refusal)["detail"] in (ROOT / "docs/http-api.md").read_text()

    example, metadata = reader.follow("inference-protocol.md")
    assert sorted(example["result"].as_numpy("position")) == [0, 1]
    assert len(json.loads(metadata)["inputs"]) == 14

    (mixed,) = reader.follow("auction.md")
    assert len(json.loads(mixed)["ranked"]) == 2

    refreshed, listed, split, _, pruned, metrics, _ = reader.follow("operations.md")
    assert "1 added" in refreshed and "1 back" in listed and "10% of the values of user_id" in split
    assert f"{ModelStore('models').current()} is now current" in refreshed and "removed nothing" in pruned
    assert 'topslot_table_keys_unknown_total{table="ads"} 1.0' in metrics
    assert re.search(r"^r1 \['[ab]'\]$", capsys.readouterr().out, re.MULTILINE)


def test_every_metric_and_alert_is_documented():
    alerts = re.findall(r"alert: (\w+)", (ROOT / "deploy/alerts.yml").read_text())
    names = [*(f"{name}_total" for name in COUNTERS), *HISTOGRAMS, *MEANS, *alerts]
    assert [name for name in names if f"`{name}`" not in (ROOT / "docs/operations.md").read_text()] == []
