"""The decision log: what is written, what survives a crash, and that stored files still read."""

import gzip
import io
import json
import shutil

import msgspec
import pytest

from making import FIXTURES, decisions_in, eventually, serving
from topslot.decisions.reader import DecisionReader, Listing, lines_of
from topslot.errors import LogError
from topslot.server.decisions import DecisionLog
from topslot.server.metrics import Metrics


def read(data):
    return list(DecisionReader(lines_of(io.BytesIO(data), "file"), "file"))


def test_calls_are_logged_as_answered_in_a_folder_that_is_made_again(tmp_path):
    folder = tmp_path / "log"
    with serving(FIXTURES / "models", decision_log=folder, explore=1) as server:
        body = server.example() | {"request_id": None}
        server.post("/rank", json=body)
        eventually(lambda: server.metric('topslot_decisions_total{result="written"}') == 1)
        shutil.rmtree(folder)
        answer = server.post("/rank", content=json.dumps(body, indent=2)).json()
        scores = [server.post("/score", json=body | {"request_id": name}).json() for name in (None, 7)][1]["scores"]
    ranked, scored = decisions_in(*folder.iterdir())
    stored = msgspec.to_builtins(ranked.response)
    assert stored.pop("ranked") == [pytest.approx(winner, abs=2e-9) for winner in answer.pop("ranked")]
    assert (stored, json.loads(ranked.request), ranked.bids) == (answer, body, [1.2, 0.8])
    assert answer["randomized"] and len(answer["request_id"]) == 32
    assert (scored.endpoint, scored.response.request_id, scored.ids) == ("score", 7, ["a", "b"])
    assert scored.scores["pcvr"] == pytest.approx([score["pcvr"] for score in scores], abs=1e-9)


def test_a_file_cut_anywhere_gives_whole_records_and_a_full_one_is_rotated(tmp_path):
    records = (FIXTURES / "decisions.jsonl").read_bytes().splitlines()
    log, sizes = DecisionLog(tmp_path / "log", 1 << 20, Metrics(tmp_path)), []
    for record in records:
        log.add(record)
        log.flush()
        (file,) = (tmp_path / "log").iterdir()
        sizes.append(file.stat().st_size)
    for cut in range(4, sizes[-1] + 1):
        assert len(read(file.read_bytes()[:cut])) == sum(size <= cut for size in sizes)
    log.close()
    small = DecisionLog(tmp_path / "small", 1, Metrics(tmp_path))
    for record in records:
        small.add(record)
        small.flush()
    assert [len(decisions_in(file)) for file in (tmp_path / "small").iterdir()] == [1] * 4


def test_format_1_still_reads():
    plain = (FIXTURES / "decisions.jsonl").read_bytes()
    first, *rest = read(plain)
    assert (first.response.request_id, first.ids, first.bids, len(rest)) == ("r0", ["a0", "a1", "a2"], [1, 1.1, 1.2], 3)
    assert [(winner.id, winner.position) for winner in first.response.ranked] == [("a1", 1), ("a0", 2)]
    assert read(gzip.compress(plain)) == read(plain + b'{"topslot_decision":1,"time') == [first, *rest]


def test_format_2_still_reads():
    ranked, _, scored = decisions_in(FIXTURES / "decisions-2.jsonl.zst")
    first, second = ranked.response.ranked
    assert (first.id, second.id, ranked.bid_types) == (2, "a1", ["cpc", "cpm", "cpa", "cpc"])
    assert (first.score, first.pcvr, second.price, second.propensity) == pytest.approx(
        (0.4340267, 0.9866713, 40.1324, 0.9933333)
    )
    assert [(loser.id, loser.reason) for loser in ranked.response.dropped] == [
        ("a3", "below_reserve"),
        ("a0", "no_slot"),
    ]
    assert (ranked.split.unit, ranked.split.treated, ranked.response.model) == (97624182186676, True, "new")
    assert (scored.endpoint, scored.split.treated, scored.scores["pctr"][0]) == ("score", False, 0.040132403)


@pytest.mark.parametrize(
    ("line", "message"), [(b"{", "line 1: not a decision"), (b'{"topslot_decision":9}', "upgrade")]
)
def test_a_bad_line_before_the_last_is_named(line, message):
    with pytest.raises(LogError, match=message):
        read(line + b"\n" + (FIXTURES / "decisions.jsonl").read_bytes())


def test_a_listing_says_what_the_whole_decision_does():
    files = [path for path in FIXTURES.rglob("decisions*") if path.is_file()]
    assert {path.suffix for path in files} == {".jsonl", ".zst"}
    for path in files:
        lines = list(lines_of(io.BytesIO(path.read_bytes()), path.name))
        assert list(DecisionReader(lines, "").listings()) == list(map(Listing.of, DecisionReader(lines, "")))
