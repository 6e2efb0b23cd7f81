import fcntl
import json
import os
import shutil
import stat

import onnx
import pytest

from making import FIXTURES, clone_version, edit_manifest
from topslot.cli import main
from topslot.errors import RequestError, VersionError
from topslot.scorer import Scorer
from topslot.versions.manifest import write_manifest
from topslot.versions.store import ModelStore


def test_promote_rollback_and_prune(models, capsys):
    store = ModelStore(models)
    first = store.current()
    for name in "abcd":
        clone_version(models, first, name)
    for action in (["promote", "a"], ["promote", "b"], ["promote", "c"], ["rollback"], ["list", "--json"]):
        main(["models", *action, "--models", str(models)])
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["current"] == "b"
    in_use = Scorer.load(models, first)
    assert store.prune(keep=1) == ["c"]
    del in_use
    assert store.prune(keep=1) == [first]
    assert store.history() == ["b", "a"]
    assert store.rollback() == "a"
    with pytest.raises(VersionError, match="nothing to roll back to"):
        store.rollback()


@pytest.mark.parametrize("name", ["model.onnx", "model.onnx.data", "vocabulary.npy", "manifest.json"])
def test_a_damaged_version_is_not_promoted(models, name):
    current = ModelStore(models).current()
    path = clone_version(models, current, "damaged") / name
    path.write_bytes(path.read_bytes()[:-5] + b"oops!")
    with pytest.raises(SystemExit, match=name):
        main(["models", "promote", "damaged", "--models", str(models)])
    assert ModelStore(models).current() == current


def test_the_digest_and_the_probe_rows_catch_a_changed_pin(models, trained):
    folder, changed = models / trained.manifest.version, {"position_ctrs": [0.5, 0.1, 0.1, 0.1]}
    edit_manifest(folder, **changed)
    with pytest.raises(VersionError, match="digest"):
        Scorer.load(models)
    write_manifest(folder, trained.manifest.model_copy(update=changed))
    with pytest.raises(VersionError, match="probe rows"):
        Scorer.load(models)


def test_a_failed_write_leaves_nothing(models):
    before = sorted(models.iterdir())
    with pytest.raises(OSError, match="full"), ModelStore(models).draft() as (_, folder):
        (folder / "manifest.json").write_text("half")
        assert len(ModelStore(models).versions()) == 1
        raise OSError("the disk is full")
    assert sorted(models.iterdir()) == before


def test_every_lock_is_one_that_nfs_grants(models, monkeypatch):
    flock, taken = fcntl.flock, set()

    def as_on_nfs(descriptor, mode):
        access = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
        taken.add((stat.S_ISREG(os.fstat(descriptor).st_mode), mode & ~fcntl.LOCK_NB, access))
        flock(descriptor, mode)

    monkeypatch.setattr(fcntl, "flock", as_on_nfs)
    store = ModelStore(models)
    (models / ".draft-abandoned").mkdir()
    with store.draft() as (version, folder):
        shutil.copytree(store.folder(), folder, dirs_exist_ok=True)
        assert store.prune(keep=0) == [] and folder.exists()
    Scorer.load(models, version)
    assert store.prune(keep=0) == [version] and not list(models.glob(".draft*"))
    assert taken == {(True, fcntl.LOCK_EX, os.O_RDWR), (True, fcntl.LOCK_SH, os.O_RDONLY)}


def test_the_graph_has_the_bypass_input_and_no_paths(trained):
    graph = onnx.load(trained.folder / "model.onnx", load_external_data=False).graph
    assert "position_ctr" in [value.name for value in graph.input]
    assert [value.name for value in graph.output] == ["pctr", "pcvr"]
    assert b"topslot_training" not in (trained.folder / "model.onnx").read_bytes()


def test_a_version_of_format_1_still_scores():
    scorer = Scorer.load(FIXTURES / "models")
    scores = scorer.score({"ad": ["0", 4, "new"], "price": [1.0, None, 2.5]}, {"words": ["red", "shoes"]})
    assert scores["pctr"].tolist() == pytest.approx(json.loads((FIXTURES / "scores.json").read_text()), abs=1e-6)
    with pytest.raises(RequestError, match="takes lists"):
        scorer.score({"ad": ["0"], "price": [1.0]}, {"words": "red"})
    with pytest.raises(RequestError, match="`ad` needs a value for each candidate"):
        scorer.score({"ad": "ad7", "price": [1.0, 2.0, 3.0]}, {"words": []})
    with pytest.raises(RequestError, match="`price` takes numbers"):
        scorer.score({"ad": ["0"], "price": ["cheap"]}, {"words": []})


def test_a_version_is_no_more_readable_than_the_umask_allows(tmp_path):
    before = os.umask(0o027)
    try:
        with ModelStore(tmp_path).draft() as (version, folder):
            (folder / "rows").touch()
    finally:
        os.umask(before)
    assert stat.S_IMODE((tmp_path / version / "rows").stat().st_mode) == 0o440
