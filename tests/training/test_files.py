"""Files as warehouses, public data sets and notebooks give them: read rightly, or refused with the cause."""

import bz2
import csv
import io
import json
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from making import FIXTURES
from topslot.errors import LogError
from topslot.scorer import Scorer
from topslot_training import evaluate, predict, train
from topslot_training.config import Reading
from topslot_training.data.reading.cells import BatchReader, Findings, numbered_batches
from topslot_training.data.reading.files import find_files
from topslot_training.data.reading.listing import visible

MARCH_1 = 1_772_323_200


@pytest.fixture
def save(tmp_path):
    def write(content, name="log.csv"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def read(source, how="text", name="x", **reading):
    found = []
    for file in find_files(source, Reading(**reading)):
        for batch, numbers in numbered_batches(file, [name]):
            reader = BatchReader(file, batch, Findings())
            found += reader.settle(pl.DataFrame({"cell": getattr(reader, how)(name)}), numbers, False)["cell"].to_list()
    return found


@pytest.mark.parametrize(
    ("separator", "written", "meant"),
    [
        (",", [r'"27\" monitor"', "desk", r'"a, \"b\""'], ['27" monitor', "desk", 'a, "b"']),
        (",", [r'"C:\"', 'desk 48"', '"two\nlines"', '"red shoes'], ["C:\\", 'desk 48"', "two\nlines", '"red shoes']),
        ("\t", ['"red shoes', '"exact words"', 'desk 48"'], ['"red shoes', '"exact words"', 'desk 48"']),
        ("\t", ['"desk 48"""', '"a\tb"'], ['desk 48"', "a\tb"]),
    ],
)
def test_no_quote_swallows_a_row(save, separator, written, meant):
    assert read(save("".join(f"1{separator}{cell}{separator}z\n" for cell in ["x", *written]))) == meant


def test_quotes_that_may_join_rows_are_ambiguous_in_a_csv(save):
    path = save('ad,x\n1,tea\n2,"red shoes\n3,tea\n4,desk 48"\n')
    with pytest.raises(LogError, match=r"log.csv, line 3: a quote opens here and closes on line 5.*multiline"):
        read(path)
    assert read(path, multiline=False) == ["tea", '"red shoes', "tea", 'desk 48"']
    assert read(path, multiline=True) == ["tea", "red shoes\n3,tea\n4,desk 48"]


@settings(max_examples=60)
@given(
    st.lists(st.text('ab",\\\n;é', max_size=6), min_size=1, max_size=12), st.sampled_from(",;\t"), st.integers(1, 40)
)
def test_whatever_a_csv_writer_wrote_comes_back_at_any_block_size(tmp_path_factory, cells, separator, block):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([["n", "x", "m"], *([i, x, i] for i, x in enumerate(cells))])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("topslot_training.data.reading.lines.BLOCK_BYTES", block)
        assert read(path, multiline=True) == cells


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("Clicks, March\n\nclick,x,y\n0,a,1\n1,b,2\n", "log.csv", "line 1: this looks like a title.*on line 3"),
        ("Clicks;;\nclick;x;y\n0;a;1\n", "log.csv", "line 1: this looks like a title"),
        ("x,ad,click\na,b,1\nTotal,,1\n", "log.csv", "line 3: this looks like a line of totals"),
        ("0,a28,tea\n1,a3,tea\n", "log.csv", "header is missing.*reading.column_names"),
        (b"c,x\n0,a\n1,caf\xe9\n", "log.csv", "line 3: it is not UTF-8"),
        ("c,x\n0," + "a" * (2**20 + 1), "log.csv", "line 2: column `x`.*at most 1 MiB"),
        (
            '{"x":1}\n{"x":1,"y":' + "[" * 9999 + "]" * 9999 + "}",
            "log.jsonl",
            "line 2: its JSON is nested more than 64",
        ),
        (bz2.compress(b"c,x\n0,a\n")[:-9], "log.csv.bz2", "cannot be decompressed"),
        ("PK", "log.xlsx", "an Excel workbook"),
    ],
    ids=range(9),
)
def test_the_cause_is_named(save, content, name, message):
    with pytest.raises(LogError, match=message):
        read(save(content, name))


def test_public_logs_as_published(save, tmp_path):
    names = ["click", "x", "tags"]
    path = save(bz2.compress(b"-1\t20260301000103642\t7,12\n1\t20260301010000000\tnull\n"), "imp.txt.bz2")
    assert read(path, "label", "click", column_names=names) == [0, 1]
    assert read(path, "time", column_names=names) == [MARCH_1 + 63.642, MARCH_1 + 3600]
    assert read(path, "lists", "tags", column_names=names, list_separator=",") == [["7", "12"], []]
    with zipfile.ZipFile(archive := tmp_path / "train.zip", "w") as file:
        file.writestr("train.csv", "click,x,tags\n0,26030100,\n1,26030123,\n")
    with pytest.raises(LogError, match=r'ambiguous: set reading.time_format = "%y%m%d%H"'):
        read(archive, "time", column_names=names)
    assert read(archive, "time", time_format="%y%m%d%H") == [MARCH_1, MARCH_1 + 23 * 3600]
    assert read(archive, "time", time_format="%s") == [26030100, 26030123]


def test_a_value_means_what_it_would_in_a_request(save):
    assert read(pl.DataFrame({"x": [b"a3", b"\xff", None]})) == ["a3", "ff", ""]
    assert read(save("c,x\n0,NULL\n0,-1\n0,NA\n0,7.0\n")) == ["", "-1", "", "7"]
    assert read(save("c,x\n0,NULL\n0,NA\n0,\\N\n0,US\n")) == ["NULL", "NA", "", "US"]
    assert read(save("c,x\n0,NULL\n0,US\n"), missing=["NULL"]) == ["", "US"]
    save("c\n0\n", "hive/x=__HIVE_DEFAULT_PARTITION__/000000_0")
    assert read(save("c\n0\n", "hive/x=a%20b/000000_0").parents[1]) == ["", "a b"]
    assert read(save("c,x\n0,\"['a', 'b']\"\n0,a | 7.0\n"), "lists") == [["a", "b"], ["a", "7"]]
    assert read(save('c,x\n0,"[1, -0.5]"\n0,\n0,[]\n'), "vectors") == [[1, -0.5], None, None]
    assert read(save("c,x\n0,[ 1.  -0.5]\n"), "vectors") == [[1, -0.5]]
    with pytest.raises(LogError, match=r"line 2: column `x`.*finite numbers"):
        read(save('c,x\n0,"[1, null]"\n'), "vectors")


@pytest.mark.parametrize(
    ("cell", "message"), [("46082.39", "spreadsheet's count of days"), ("21.03.2026 09:30", '"%d.%m.%Y %H:%M"')]
)
def test_a_spreadsheet_s_times_are_not_misread(save, cell, message):
    with pytest.raises(LogError, match=f"line 2: column `x`.*{message}"):
        read(save(f"c,x\n0,{cell}\n"), "time")


def test_a_point_among_decimal_commas(save):
    path = save("ctr;x\n0,5;899\n0,25;1.298\n0,1;1.298,5\n")
    with pytest.raises(LogError, match=r"line 3: column `x` holds '1.298'.*decimal commas"):
        read(path, "number")
    assert read(path, "number", decimal=",") == [899, 1298, 1298.5]
    assert read(save("ctr;x\n0.5;1.298\n"), "number") == read(save("c,x\n1,1.298\n"), "number", decimal=",") == [1.298]


@pytest.mark.parametrize("name", ["^x.*$", "*", "line", "cell"])
def test_any_name_is_just_a_name(save, name):
    frame = pl.DataFrame({"x": ["a", "b"], name: [1.5, None]})
    for source in (frame, save(frame.write_csv()), save(frame.write_ndjson(), "log.jsonl")):
        found = [read(source, how, name) for how in ("text", "number", "lists")]
        assert found == [["1.5", ""], [1.5, None], [["1.5"], []]]


def test_json_keys_of_mixed_kinds(save):
    lines = [{"x": 7, "extra": {"a": 1}}, {"x": True, "extra": 3}, {"x": "a", "extra": [1]}]
    assert read(save("\n".join(map(json.dumps, lines)), "log.jsonl")) == ["7", "true", "a"]


def test_bookkeeping_is_passed_over_and_table_formats_are_refused(save, tmp_path):
    for name in ("t/part-0.csv", "t/_temporary/0/part-0.csv", "t/.spark-staging-1/part-0.csv"):
        save("c,x\n0,a\n", name)
    assert read(tmp_path / "t") == read(tmp_path / "t/**/*.csv") == ["a"]
    listed = [f"s3://b/_logs/{name}/p.csv" for name in ("day=1", "_temporary/0", "day=1/.spark-staging")]
    assert visible(listed, "s3://b/_logs/**/*") == listed[:1]
    for marker, kind in (("t/metadata/v1.metadata.json", "Iceberg"), ("t/_delta_log/0.json", "Delta")):
        save("{}", marker)
        with pytest.raises(LogError, match=f"in the {kind} format"):
            read(tmp_path / "t/*.csv")


def test_small_files_share_batches_and_keep_their_places(save, tmp_path):
    for index in range(30):
        save(f"x,c\n{index},0\n" if index % 2 else f"c,x\n0,{index}\n", f"{index:02}.csv")
    assert len(find_files(tmp_path)) == 1 and read(tmp_path, "number") == list(range(30))
    save("c,x\n0,1\n0,two\n", "17.csv")
    with pytest.raises(LogError, match=r"17.csv, line 3"):
        read(tmp_path, "number")


def test_a_pandas_frame_reads_as_its_values():
    columns = {"x": pd.array([2**53 + 1, None], "Int64"), "mixed": [7.0, "b"], "v": [np.array([1, 2.5]), None]}
    frame = pd.DataFrame(
        columns | {"t": pd.to_datetime(["2026-03-01T01:00+01:00"] * 2)}, pd.Index(["a", "b"], name="id")
    )
    assert [read(frame, name=name) for name in ("x", "mixed", "id")] == [[str(2**53 + 1), ""], ["7", "b"], ["a", "b"]]
    assert (read(frame, "vectors", "v"), read(frame, "time", "t")) == ([[1, 2.5], None], [MARCH_1] * 2)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_predict_keeps_any_name_and_lets_no_formula_into_a_csv(tmp_path, capsys, ending):
    queries = ["=1+1", "@SUM(A1)", "-2+3", "-2.5", "a=b", None]
    rows = pl.DataFrame({"ad": 1, "price": -1.5, "words": "red", "^q.*$": queries, "*": 1, "=name": "a"})
    scored, out = predict(rows, FIXTURES / "models"), tmp_path / f"out.{ending}"
    assert scored[:, :6].equals(rows) and predict(rows, FIXTURES / "models", out) == 6
    if ending == "parquet":
        assert pl.read_parquet(out).equals(scored)
        return
    header, *lines = csv.reader(io.StringIO(out.read_text()))
    assert header[3:6] == ["^q.*$", "*", "'=name"] and lines[0][1] == "-1.5"
    assert [line[3] for line in lines] == ["'=1+1", "'@SUM(A1)", "'-2+3", "-2.5", "a=b", ""]
    assert "4 cells would run as formulas" in capsys.readouterr().err


def test_predict_refuses_what_a_request_could_not_send_and_is_not_shifted_by_a_stray_0():
    rows = pl.DataFrame({"ad": 1, "price": 1.5, "words": "red", "position": [0, *[1, 2] * 200]})
    scored = predict(rows, FIXTURES / "models")
    assert scored["position_pctr"].to_list()[:2] == [None, scored["pctr"][1]]
    with pytest.raises(LogError, match="column `price` holds 'True', but should be a number"):
        predict(rows.with_columns(price=True), FIXTURES / "models")


def test_a_csv_s_spelling_changes_no_other_column(save, tmp_path):
    rows = pl.DataFrame({"os": ["17.0", "17"] * 200, "click": [1, 0, 1, 0, 0, 0, 1, 0] * 50, "app": True})
    rows.write_parquet(tmp_path / "log.parquet")
    logs = [save("os,click,app\n16,0,True\n16,1,False\n"), tmp_path / "log.parquet"]
    config = {"features": {"categorical": ["os", "app"]}, "training": {"epochs": 1}}
    scorer = Scorer(train(logs, config, tmp_path / "models").folder)
    served = scorer.score({"os": ["17.0", "17"], "app": ["True", True]})["pctr"]
    assert served[0] > 3 * served[1] and predict(rows.head(2), tmp_path / "models")["pctr"].to_list() == list(served)


def test_a_result_prints_as_its_command_does():
    result = evaluate(FIXTURES / "decisions.jsonl", FIXTURES / "models", events=pl.read_csv(FIXTURES / "events.csv"))
    assert "log loss" in repr(result) and json.loads(json.dumps(result))["rows"] == 8
