import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from topslot.cpus import cpu_limit
from topslot.features.scaling import Scaler
from topslot.features.schema import Feature, Scaling
from topslot.features.text import as_in_csv, fingerprints, join, polynomial_hashes
from topslot.features.vocabulary import Vocabulary

BASE = 0x9E3779B97F4A7C15


def by_hand(text):
    return sum(byte * pow(BASE, i, 2**64) for i, byte in enumerate(text.encode(), 1)) % 2**64


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1))
def test_the_hash_is_rabin_karp(values):
    assert polynomial_hashes(join(values)).tolist() == [by_hand(value) for value in values]


def test_a_hash_does_not_depend_on_blocks():
    values = [f"id{i}" for i in range(30_000)] + ["x" * 70_000, "", "last"]
    hashes = polynomial_hashes(join(values))
    assert [hashes[i] for i in (0, 29_999, -3, -2, -1)] == [by_hand(values[i]) for i in (0, 29_999, -3, -2, -1)]


def test_a_category_is_its_text():
    keys = fingerprints(join([7, 7.0, "7", "007", 2**63 + 1, 2**63 + 2, None, "", "NA", True, "true", "a\0b"]))
    assert len(keys) == 12  # the separator inside the last value does not split it
    assert keys[0] == keys[1] == keys[2] and keys[6] == keys[7] and keys[9] == keys[10]
    assert len(set(keys.tolist())) == 8


def test_csv_spellings():
    values = ["7.0", "-7.0", "7.05", "v7.0", "007", " a b ", "TRUE", "Truest", "1.0.0"]
    assert as_in_csv(join(values)).split("\0") == ["7", "-7", "7.05", "v7.0", "007", "a b", "true", "Truest", "1.0.0"]


@pytest.mark.parametrize("count", [0, 1, 2, 100, 200_000])
def test_the_vocabulary_finds_its_keys_and_no_others(count, tmp_path):
    keys = fingerprints(join([str(i) for i in range(2 * count + 1)]))
    Vocabulary.build(keys[:count], np.arange(count)).save(tmp_path / "v.npy")
    found = Vocabulary.load(tmp_path / "v.npy").lookup(keys, -1)
    assert found.tolist() == [*range(count), *[-1] * (count + 1)]


def test_numbers_are_clipped_scaled_and_flagged():
    scaling = Scaling(low=-1, high=3, centre=1, width=2, mean=0.5, deviation=2)
    scale = Scaler([Feature(name="x", kind="numeric", optional=True, scaling=scaling)])
    top = (np.arcsinh(1) - 0.5) / 2
    np.testing.assert_allclose(scale([np.array([1, 1e300, np.nan])]).T, [[-0.25, 0], [top, 0], [0, 1]], atol=1e-7)


@pytest.mark.parametrize(
    ("files", "limited"),
    [
        ({"cpu.max": "100000 100000"}, True),
        ({"cpu.max": "50000 100000"}, True),
        ({"cpu.max": "max 100000"}, False),
        ({"system.slice/cpu.max": "100000 100000", "system.slice/ours/cpu.max": "max 100000"}, True),
        ({"system.slice/theirs/cpu.max": "100000 100000"}, False),
        ({"cpu/jobs/cpu.cfs_quota_us": "100000", "cpu/jobs/cpu.cfs_period_us": "100000"}, True),
        ({"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}, True),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, False),
    ],
)
def test_cores_follow_the_container(files, limited, tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    (tmp_path / "own").write_text("3:cpu,cpuacct:/jobs\n0::/system.slice/ours\n")
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu_limit(tmp_path, tmp_path / "own") == (1 if limited else 64)
