"""Logs as people really have them."""

import gzip

import numpy as np
import polars as pl
import pytest

from making import SHUFFLED_COLUMNS, config_of, read_log, shuffled_log
from topslot.errors import ConfigError, LogError
from topslot.features.text import join, polynomial_hashes
from topslot_training.config import load_config
from topslot_training.data.leaks import refuse_leaks
from topslot_training.data.reading.cells import numbered_batches
from topslot_training.data.reading.files import find_files
from topslot_training.data.spill import SpillFile, regroup

IDS = config_of(categorical=["x"])


def rows_of(source, config):
    return pl.concat(read_log(source, config).batches())


def keys(*values):
    return polynomial_hashes(join(values)).tolist()


@pytest.fixture
def csv(tmp_path):
    def write(text, name="log.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["0870", "870", "870.0"], ["0870", 870, "870"]),
        ([*map(str, range(200)), "text"], [*range(200), "text"]),
        (
            ["16777216", "16777217", "", "9007199254740992", "9007199254740993"],
            [2**24, 2**24 + 1, None, 2**53, 2**53 + 1],
        ),
        (["NA", "null", '""'], ["NA", "null", None]),
    ],
)
def test_a_category_in_a_csv_is_its_text(csv, written, meant):
    path = csv("click,x\n" + "".join(f"0,{value}\n" for value in written))
    assert rows_of(path, IDS)["feature:x"].to_list() == keys(*meant)


@pytest.mark.parametrize(
    "values", [[2**53, 2**53 + 1, None], [7.0, 0.5, float("nan"), None], ["7.0", "7", None], [True, False, None]]
)
@pytest.mark.parametrize("ending", ["parquet", "jsonl"])
def test_a_typed_column_reads_as_a_request_would(values, ending, tmp_path):
    frame, path = pl.DataFrame({"x": values}).with_columns(click=0), tmp_path / f"log.{ending}"
    frame.write_parquet(path) if ending == "parquet" else frame.write_ndjson(path)
    assert rows_of(path, IDS)["feature:x"].to_list() == keys(*values)


def test_labels_numbers_and_times(csv):
    lines = [
        "true,NULL,2026-03-01T01:00:00+01:00",
        "False, 1.5 ,2026-03-01",
        "1.0,NA,1772323200000",
        "0,1e3,2026-03-01 00:00:00.0Z",
    ]
    rows = rows_of(csv("click,x,t\n" + "\n".join(lines)), config_of({"time": "t"}, numeric=["x"]))
    assert rows["label"].to_list() == [1, 0, 1, 0]
    assert rows["feature:x"].to_list() == [None, 1.5, None, 1000]
    assert rows["time"].to_list() == [1_772_323_200] * 4


def test_lists(csv):
    long = [str(i) for i in range(500)]
    path = csv('click,x\n0,a|b\n0,"[""a"", 7]"\n0,\n0,[]\n0,' + "|".join(long))
    expected = [keys("a", "b"), keys("a", 7), keys(None), keys(None), keys(*long)]
    assert rows_of(path, config_of(lists=["x"]))["feature:x"].to_list() == expected
    typed = pl.DataFrame({"x": [["a", "b"], ["a", "7"], None, [], long], "click": [0] * 5})
    assert rows_of(typed, config_of(lists=["x"]))["feature:x"].to_list() == expected


def test_every_saved_form_reads_alike(csv, tmp_path):
    frame = shuffled_log(30).with_columns(x=pl.col("ad") / 8)
    config = config_of(SHUFFLED_COLUMNS, categorical=["ad"], numeric=["x"])
    text = frame.write_csv()
    frame.lazy().sink_csv(tmp_path / "log.csv.zst", compression="zstd")
    for day, part in enumerate(frame.iter_slices(40)):
        (folder := tmp_path / f"days/date=2026-03-0{day + 1}").mkdir(parents=True)
        part.select(np.roll(part.columns, day).tolist()).write_csv(folder / "part.csv")
        (folder / "_SUCCESS").touch()
    forms = [
        csv("\ufeff" + text.replace("\n", "\r\n") + "\r\n", "windows.csv"),
        csv(frame.write_csv(separator=";", decimal_comma=True), "european.csv"),
        csv(frame.write_csv(separator="\t"), "log.tsv"),
        csv(frame.write_csv(separator="|"), "bars.txt"),
        csv(text.replace(",", ", "), "spaced.csv"),
        csv(gzip.compress(text.encode()), "log.csv.gz"),
        csv(frame.write_ndjson(), "log.jsonl"),
        tmp_path / "log.csv.zst",
        tmp_path / "days",
        tmp_path / "days/*/*.csv",
    ]
    expected = rows_of(frame, config)
    for form in forms:
        assert rows_of(form, config).equals(expected), form
    assert read_log(tmp_path / "days", config_of({"time": "date"})).span == (1_772_323_200, 1_772_496_000)


def test_positions_from_zero():
    frame, config = shuffled_log(50), config_of({"position": "position"})
    assert (
        rows_of(frame.with_columns(pl.col("position") - 1), config)["position"].to_list() == frame["position"].to_list()
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,,2,a", "line 5: column `p` is empty"),
        ("1,-1,2,a", "line 5: column `p` holds '-1'"),
        ("1,999,2,a", "line 5: column `p` holds '999'"),
        ("2,1,2,a", "line 5: column `click` holds '2'"),
        ("1,1,two,a", "line 5: column `n` holds 'two'"),
        ("1,1,2,[oops", "line 5: column `x` holds '.oops'"),
    ],
)
def test_a_bad_row_stops_the_run_unless_skipping_is_asked_for(csv, line, message):
    path = csv(f'click,p,n,x\n0,1,2,"two\nlines"\n\n{line}\n0,2,3,b\n')
    config = config_of({"position": "p"}, numeric=["n"], lists=["x"])
    with pytest.raises(LogError, match=f"log.csv, {message}"):
        read_log(path, config)
    log = read_log(path, config.changed("reading", skip_bad_rows=True))
    assert (log.rows, log.findings.counts) == (2, {"bad rows skipped": 1})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("click,x\n0,a\n1,b,c\n", "line 3: 3 fields where the header has 2"),
        ("click,x\n0,a\n1\n", "line 3: 1 fields where the header has 2"),
        ("click,y\n0,a\n", "no column `x`"),
        ("click,x,x\n0,a,b\n", "two columns named `x`"),
        ("click,x\n", "no rows"),
        ("", "is empty"),
        (b"click,x\n0,caf\xe9\n", "UTF-8"),
        ("click,x\n0,a\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(csv, content, message):
    with pytest.raises(LogError, match=message):
        read_log(csv(content), IDS)


@pytest.mark.parametrize(
    ("copy", "kind"),
    [
        (pl.col("click"), "numeric"),
        (pl.col("click").replace_strict({0: "no", 1: "yes"}), "categorical"),
        (pl.col("click") * (1 + pl.col("time") % 977), "numeric"),
        (pl.when(pl.col("click") > 0).then("time"), "numeric"),
        (pl.col("position") - 1, "categorical"),
    ],
)
def test_a_copy_of_the_label_or_position_is_refused(copy, kind):
    log = read_log(shuffled_log(500).with_columns(x=copy), config_of(SHUFFLED_COLUMNS, **{kind: ["x"]}))
    with pytest.raises(LogError, match="`x` is a leak"):
        refuse_leaks(log)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[columns]\nclick = "c"\nclik = "d"', "columns.clik: unknown key"),
        ('[columns]\nclick = "c"\n[features]\nnumeric = ["c"]', "cannot be a feature"),
        ('[columns]\nclick = "c"\n[features]\ncontext = ["q"]', "`q`"),
        ("[columns", "not valid TOML"),
    ],
)
def test_a_wrong_config(csv, text, message):
    with pytest.raises(ConfigError, match=message):
        load_config(csv(text, "config.toml"))


def test_the_latest_whole_requests_are_held_out():
    frame = (
        shuffled_log(1000)
        .with_columns(pl.col("time") + 500 * pl.col("position"))
        .sample(fraction=1, shuffle=True, seed=0)
    )
    log = read_log(frame, config_of(SHUFFLED_COLUMNS))
    *training, held_out = (log.part(index) for index in range(log.part_count + 1))
    assert sum(map(len, training)) + len(held_out) == 4000
    assert 300 < len(held_out) <= 400 and set(held_out["request"].value_counts()["count"]) == {4}
    assert held_out["time"].min() > frame["time"].quantile(0.89)


def test_parked_rows_come_back_as_they_were():
    whole = pl.DataFrame(
        {
            "*": [1.5, np.nan, -np.inf],
            "text": ["a", "", "c"],
            "flag": [True, False, True],
            "key": pl.Series([0, 1, 2**64 - 1], dtype=pl.UInt64),
            "matrix": np.arange(6, dtype=np.float32).reshape(3, 2),
            "holes": pl.Series([[1, None], [2, 3], [4, 5]], dtype=pl.Array(pl.Int32, 2)),
            "bag": [[1], [], [2, 3]],
        }
    )
    frames = [whole, whole.clear(3), whole.slice(1), whole.clear(), whole[::-1]]
    spill = SpillFile(frames)
    for part, frame in enumerate(frames):
        assert spill.read(part).equals(frame) and spill.read(part).schema == frame.schema
        assert spill.read(part, ["key", "bag", "flag"]).equals(frame.select("key", "bag", "flag"))


def test_regrouping_into_many_parts_loses_no_row():
    frames = [pl.DataFrame({"n": np.arange(start, start + 500)}) for start in (0, 500)]
    spill = regroup(frames, lambda rows: rows["n"].to_numpy() % 200, 200)
    assert [part["n"].to_list() for part in spill] == [list(range(i, 1000, 200)) for i in range(200)]


def test_less_usual_parquet_types():
    frame = pl.DataFrame({"click": [0, 1], "x": ["7.00", "7.50"], "t": ["20260301", "20260302"]})
    frame = frame.cast({"x": pl.Decimal(10, 2), "t": pl.Categorical})
    rows = rows_of(frame, config_of({"time": "t"}, categorical=["x"]))
    assert (rows["feature:x"].to_list(), rows["time"].to_list()) == (keys(7, 7.5), [1_772_323_200, 1_772_409_600])


def test_a_copy_of_counted_clicks_is_refused():
    counts = (
        shuffled_log(2000).group_by("ad", "position").agg(pl.col("click").sum(), x=pl.col("click").sum(), n=pl.len())
    )
    with pytest.raises(LogError, match="`x` is a leak"):
        refuse_leaks(read_log(counts, config_of({"impressions": "n"}, numeric=["x"])))


@pytest.mark.parametrize("in_order", [True, False])
def test_parts_follow_time_whatever_the_order_of_the_file(in_order, monkeypatch):
    monkeypatch.setattr("topslot_training.data.reading.base.BATCH_ROWS", 500)
    frame = shuffled_log(2000).with_columns(pl.col("position") - 1).sample(fraction=1, shuffle=not in_order, seed=0)
    log = read_log(frame, config_of(SHUFFLED_COLUMNS, categorical=["ad"]))
    parts = [log.part(index, ["time", "position"]) for index in range(log.part_count + 1)]
    assert pl.concat(part["time"].sort() for part in parts).to_list() == sorted(frame["time"])
    assert all(set(part["position"]) == {1, 2, 3, 4} for part in parts)


def test_json_lines_whose_kinds_show_late(csv):
    early = '\ufeff{"click": 0, "x": 7}\r\n\r\n' + '{"click": 0, "x": 7}\n' * 20_000
    rows = rows_of(csv(early + '{"click": 1, "x": "ad7"}', "log[1].jsonl"), IDS)
    assert rows["feature:x"].gather([0, -1]).to_list() == keys(7, "ad7")
    with pytest.raises(LogError, match="line 20003: each line should be one JSON object"):
        read_log(csv(early + '{"click": 1, "x": }', "log.jsonl"), IDS)


def test_an_id_that_a_spreadsheet_rounded_is_refused(csv):
    with pytest.raises(LogError, match=r"line 3: column `x` holds '1\.23457E\+14'.*spreadsheet"):
        read_log(csv("click,x\n0,1e5\n1,1.23457E+14\n"), IDS.changed("columns", ad="x"))


def test_a_word_among_numbers_is_not_taken_for_a_truth_value(csv):
    with pytest.raises(LogError, match="holds 'N', but should be a number"):
        read_log(csv("click,x\n0,2.5\n1,N\n"), config_of(numeric=["x"]))
    skipping = config_of(categorical=["x"], reading={"skip_bad_rows": True})
    assert rows_of(csv("click,x\ntrue,a\n-1,b\nfalse,c\n"), skipping)["label"].to_list() == [1, 0]


def test_a_row_of_gaps_is_told_from_a_blank_line(csv):
    (file,) = find_files(csv('\na,b\n"two\n\nlines",1\n\n,\n2,3\n\n'))
    ((rows, _),) = numbered_batches(file, None, keep_empty=True)
    assert rows["b"].to_list() == ["1", None, "3"]
