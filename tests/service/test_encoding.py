"""The encoder's quick ways, through stored tables and for several requests at once, against the plain one."""

from math import log1p
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from topslot.features.batch import BatchLayout
from topslot.features.encoder import Encoder
from topslot.features.fields import FieldLookup
from topslot.features.kinds.text import normalise
from topslot.features.matches import overlap
from topslot.features.scaling import Projection
from topslot.features.schema import Feature, Scaling, Schema, TableSchema
from topslot.features.tables import TableRows
from topslot.features.vocabulary import Vocabulary

KINDS = {"categorical": "user query ad brand", "list": "history tags", "text": "words title", "vector": "wish look"}
SHARED = ["user", "query", "history", "words", "wish"]
SCALING = Scaling(low=0, high=9, centre=1, width=2, mean=0.5, deviation=2)
SCHEMA = Schema(
    features=[
        Feature(
            name=name, kind=kind, context=name in SHARED, **({"width": 2, "components": 2} if kind == "vector" else {})
        )
        for kind, names in KINDS.items()
        for name in names.split()
    ]
    + [Feature(name="price", kind="numeric", optional=True, scaling=SCALING)],
    pairs=[("query", "ad"), ("user", "query"), ("brand", "user")],
    matches=[
        ("history", "brand"),
        ("words", "title"),
        ("tags", "user"),
        ("history", "words"),
        ("tags", "brand"),
        ("wish", "look"),
    ],
    tables=[
        TableSchema(name="ads", key="ad", features=["brand", "title", "look", "price"]),
        TableSchema(name="queries", key="query", features=["words", "wish", "tags"]),
    ],
    embedded=100,
)
TABLES = {
    "ad": {"a": {"brand": "b", "title": "A b, a", "look": [1, 2], "price": 3}, "b": {"brand": "c", "title": "c"}},
    "query": {"a": {"words": "b a", "wish": [0.5, -1], "tags": ["a", "b"]}, "c": {"words": "c"}},
}


def make_encoders():
    """One with the tables, and one without."""
    projection = Projection(np.ones(2, np.float32), np.array([[1, 0.5], [0, 2]], np.float32), np.ones(1))
    projections = dict.fromkeys(["wish", "look"], projection)
    plain = Encoder(SCHEMA.model_copy(update={"tables": []}), None, projections)
    seen = {
        f.name: [[v] if f.kind == "list" else v if f.form in ("id", "bag") else None for v in "ab"]
        for f in SCHEMA.features
    }
    keys = np.unique(np.concatenate(FieldLookup(plain.schema, ()).keys(plain.parse(seen))))
    plain.vocabulary = Vocabulary.build(keys, np.arange(len(keys)))
    bare, stored = Encoder(SCHEMA, plain.vocabulary, projections), []
    for number, table in enumerate(SCHEMA.tables):
        rows = [{}, *({table.key: key, **row} for key, row in TABLES[table.key].items())]
        parsed = [plain.parse({f.name: [row.get(f.name)] for f in SCHEMA.features}) for row in rows]
        pieces = [TableRows(one[table.key].values, {name: one[name] for name in table.features}) for one in parsed]
        with TemporaryDirectory() as folder:  # a mapped file outlives its name
            stored.append(bare.store(Path(folder), number, pieces))
    return Encoder(SCHEMA, plain.vocabulary, projections, stored), plain


ENCODER, PLAIN = make_encoders()
letters = st.sampled_from("abcd")
VALUES = {
    "categorical": letters,
    "list": st.lists(letters, min_size=1, max_size=4),
    "text": st.lists(letters, min_size=1, max_size=3).map(" ".join),
    "vector": st.lists(st.integers(-3, 3), min_size=2, max_size=2),
    "numeric": st.integers(0, 12),
}


def side(context):
    own = {f.name: VALUES[f.kind] for f in SCHEMA.features if f.context == context}
    keys = {name: st.none() | values for name, values in own.items() if name not in ENCODER.supplied}
    return st.fixed_dictionaries(keys) | st.fixed_dictionaries(
        keys, optional={n: own[n] for n in own.keys() - keys.keys()}
    )


requests = st.lists(st.tuples(side(True), st.lists(side(False), min_size=1, max_size=3)), min_size=1, max_size=3)


def columns_of(contexts, ads):
    return {f.name: [row.get(f.name) for row in (contexts if f.context else ads)] for f in SCHEMA.features}


def joined(context, ad):
    return TABLES["ad"].get(ad["ad"], {}) | TABLES["query"].get(context["query"], {}) | context | ad


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert found[name].dtype == values.dtype
        np.testing.assert_allclose(found[name], values, atol=1e-6, err_msg=name)


@given(requests)
@settings(max_examples=80)
def test_a_batch_by_id_equals_whole_rows(requests):
    counts, layout = [len(ads) for _, ads in requests], BatchLayout(SCHEMA)
    pairing = np.arange(len(counts)).repeat(counts)
    merged = columns_of([context for context, _ in requests], [ad for _, ads in requests for ad in ads])
    inputs, _ = ENCODER.encode_requests(merged, pairing)
    for part, (context, ads) in zip(layout.apart(inputs, counts), requests, strict=True):
        assert_same(part, ENCODER.encode(columns_of([context], ads)))
        rows = [joined(context, ad) for ad in ads]
        assert_same(part, PLAIN.encode(columns_of(rows[:1], rows)))


def test_an_endless_run_of_marks_is_cut_before_it_is_sorted():
    assert normalise("x" + "\u05b1\u05b0" * 500_000 + " Été") == "x" + "\u05b0" * 16 + "\u05b1" * 16 + " ete"


def test_overlaps_by_hand():
    parsed = PLAIN.parse(columns_of([{"words": "a b a c"}], [{"title": "a d"}, {"title": "c b"}, {"title": "d"}, {}]))
    expected = [[1, log1p(2), 0.5, 0.5, 1, 0.5], [1, log1p(2), 0.5, 1, 0.5, 1], [0] * 6, [0] * 6]
    assert pytest.approx(np.array(expected)) == overlap(parsed["words"], parsed["title"]).T
