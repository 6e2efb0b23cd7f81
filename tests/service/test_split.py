"""A live split: who gets which version, and how it starts and ends."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations
from unittest.mock import Mock

import pytest

from making import FIXTURES, clone_version, decisions_in, eventually, serving
from topslot.cli import main
from topslot.server.arms import Arms
from topslot.versions.split import Split
from topslot.versions.store import ModelStore


@pytest.fixture
def store(tmp_path):
    store = ModelStore(shutil.copytree(FIXTURES / "models", tmp_path / "models"))
    for name in ("old", "new", "newest"):
        clone_version(store.root, store.current(), name)
    store.promote("old")
    return store


def models(store, line):
    main(["models", *line.split(), "--models", str(store.root)])


def test_shares_come_out_as_set_and_each_trial_draws_afresh():
    def treated(version, share):
        split = Split("old", version, share)
        return {unit for unit in range(20_000) if split.treats(split.hash(str(unit)))}

    assert Split("old", "new", 0.1).hash("user") == 117246883391950  # stored logs and running replicas rely on it
    assert len(treated("new", 0.1)) == pytest.approx(2000, abs=130)
    assert treated("new", 0.1) < treated("new", 0.2)
    assert len(treated("new", 0.1) & treated("other", 0.1)) == pytest.approx(200, abs=45)


@pytest.mark.parametrize("ending", ["split --stop", "promote new", "promote old", "rollback"])
def test_it_is_listed_and_spared_until_it_ends(store, ending, capsys):
    models(store, "split new --share 0.25")
    assert store.prune(keep=0) == ["newest"]
    capsys.readouterr()
    models(store, "list")
    rows = capsys.readouterr().out.splitlines()[1:]
    assert [place in row for place, row in zip(["1 back", "split, 25%", "current"], rows, strict=True)] == [True] * 3
    models(store, ending)
    assert store.split() is None


@pytest.mark.parametrize(
    ("line", "message"),
    [("old", "is the current"), ("absent", "no version"), ("", "or --stop"), ("new --by ad", "context.ad")],
)
def test_a_wrong_split_is_refused(store, line, message):
    with pytest.raises(SystemExit, match=message):
        models(store, f"split {line}")


def test_workers_agree_and_lose_nothing_as_it_starts_and_stops(store, tmp_path):
    with serving(store.root, workers=2, decision_log=tmp_path / "log") as server, ThreadPoolExecutor(4) as pool:
        example = server.example()

        def version_for(user):
            body = example | {"request_id": None, "context": example["context"] | {"user": user}}
            return server.post("/rank", json=body, headers={"connection": "close"}).json()["model"]

        def load_until(changes):
            eventually(lambda: set(pool.map(version_for, range(20))) and len(server.events("split changed")) == changes)

        models(store, "split new --share 0.3 --by context.user")
        load_until(2)
        split = store.split()
        expected = ["new" if split.treats(split.hash(str(user))) else "old" for user in range(40)]
        assert list(pool.map(version_for, range(40))) == list(pool.map(version_for, map(str, range(40)))) == expected
        assert server.get("/model").json()["split"]["share"] == 0.3
        assert server.metric('topslot_version_seconds_count{version="new"}') >= 2 * expected.count("new") > 0
        models(store, "split --stop")
        load_until(4)
        assert set(pool.map(version_for, range(40))) == {"old"}
    during = [decision for decision in decisions_in(*(tmp_path / "log").iterdir()) if decision.split]
    assert len(during) >= 80
    for decision in during:
        assert decision.split.unit == split.hash(str(json.loads(decision.request)["context"]["user"]))
        assert (decision.split.share, decision.split.treated) == (0.3, decision.response.model == "new")


def test_a_unit_may_be_any_json_value():
    arms = Arms(engine := Mock(features=[]), (Split("old", "new", 0.5, "user"), engine))
    bodies = [json.dumps({"context": {"user": user}, "candidates": []}).encode() for user in ([1, 2], {}, [1, 2])]
    first, other, again = (arms.assign(body)[1].unit for body in bodies)
    assert first == again != other


@pytest.mark.parametrize("by", ["user", None])
def test_the_order_of_keys_does_not_change_the_arm(by):
    keys = {"request_id": 7, "context": {"candidates": 3, "user": "u"}, "candidates": [{"features": {"user": "x"}}]}
    arms = Arms(engine := Mock(features=[]), (split := Split("old", "new", 0.5, by), engine))
    for context in (keys["context"], {"user": "u"}):
        for order in permutations((keys | {"context": context}).items()):
            assert arms.assign(json.dumps(dict(order)).encode())[1].unit == split.hash("u" if by else "\0" + "7")
