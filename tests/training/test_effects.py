"""The wide model's solver and searches, against hand-worked values and simulated truth."""

import numpy as np
import pytest
from scipy.special import expit

from topslot.features.parsed import Parsed
from topslot_training.stats.effects import drift
from topslot_training.stats.effects.content import fit_basis
from topslot_training.stats.effects.design import Dense, Design, Products, Sparse
from topslot_training.stats.effects.likelihood import Binomial, Normal
from topslot_training.stats.effects.posterior import Examples, Posterior, Structure
from topslot_training.stats.effects.search import Residuals, find_pairs
from topslot_training.stats.effects.solver import Prior, fit
from topslot_training.stats.effects.window import Window


def clicks(random, logit, examination=1.0):
    label = (random.random(len(logit)) < examination * expit(logit)).astype(np.float32)
    return Binomial(label, np.ones_like(label), np.full_like(label, examination))


def window_of(ids, observed):
    """Each column of `ids` is a field with up to 1,000 ids."""
    numbers, fields = np.empty((len(ids), 0), np.float32), ids.shape[1]
    structure = Structure([f"field:{i}" for i in range(fields)], range(0), fit_basis(numbers, [], [], []), {}, {})
    examples = Examples([], ids + 1000 * np.arange(fields), numbers, None, observed)
    return Window(structure, Posterior.blank(1000 * fields, structure.content, observed.level()), examples)


def test_a_design_is_its_blocks_multiplied_out():
    random = np.random.default_rng(0)
    left, right, plain = (random.normal(size=(width, 4)).astype(np.float32) for width in (2, 3, 1))
    ids = Sparse.of(np.array([0, 1, 1, 0, 2]), np.array([2, 1, 0, 2]), np.ones(5), 3)
    design = Design([ids, Dense(plain), Products(left, right)], 4)
    matrix = np.hstack([ids.matrix.toarray(), plain.T, np.einsum("ir,jr->rij", left, right).reshape(4, 6)])
    weights, by_row = random.normal(size=10).astype(np.float32), random.random(4).astype(np.float32)
    np.testing.assert_allclose(design.times(weights), matrix @ weights, atol=1e-5)
    np.testing.assert_allclose(design.diagonal(by_row), by_row @ matrix**2, atol=1e-5)
    np.testing.assert_allclose(design.curvature(by_row, weights), by_row * (matrix @ weights) @ matrix, atol=1e-4)


def test_a_normal_mean_is_shrunk_as_by_hand():
    """Three observations of 2 with precision 1, and a prior of 0 with precision 3: (3 x 2) / (3 + 3)."""
    ones = np.ones(3, np.float32)
    prior = Prior(np.zeros(1, np.float32), np.full(1, 3, np.float32))
    found = fit(Design([Dense(ones[None])], 3), Normal(2 * ones, ones, ones), prior, prior.mean, rounds=2, steps=5)
    assert found.weights == pytest.approx([1.0])


def test_each_field_s_variance_is_recovered_through_the_examination():
    random = np.random.default_rng(1)
    ids, effects = random.integers(300, size=(60_000, 2)), random.normal(0, 0.6, 300)
    window = window_of(ids, clicks(random, -1 + effects[ids[:, 0]], examination=0.5))
    window.fit_variances(5)
    assert window.structure.variance("field:0") == pytest.approx(0.36, rel=0.25)
    assert window.structure.variance("field:1") < 0.02
    assert np.abs(window.effects(0, 1000).logit() + 1 - effects[ids[:1000, 0]]).mean() < 0.2


def test_forty_copies_of_one_field_share_its_effect():
    random = np.random.default_rng(2)
    ids = random.integers(5, size=10_000)
    window = window_of(np.tile(ids[:, None], 40), clicks(random, ids - 3.0))
    window.fit(5000, rounds=6)
    window.update(10_000, rounds=3)
    np.testing.assert_allclose(window.effects(0, 200).logit(), ids[:200] - 3.0, atol=0.3)


def test_the_pair_search_finds_an_id_with_a_number_s_bin_and_nothing_else():
    random = np.random.default_rng(3)
    (city, noise), hour = random.integers(1, 9, size=(2, 20_000), dtype=np.uint64), random.uniform(0, 24, 20_000)
    observed = clicks(random, -1 + np.where((city % 2 == 0) == (hour < 12), 0.5, -0.5))
    residuals = Residuals(*observed.derivatives(np.full(20_000, observed.level(), np.float32)))
    columns = {"city": city, "noise": noise, "hour": Parsed(hour).hashes(np.array([6.0, 12, 18]))}
    assert find_pairs(columns, {"hour": Parsed(hour).hashes()}, residuals, [], 10) == [("city", "hour")]


def test_numbers_are_one_id_within_a_bin_or_three_digits():
    numbers = Parsed(np.array([1.0, 1.0001, 1.01, 5.0, np.nan]))
    assert numbers.hashes(np.array([1.0, 2.0])).tolist() == [1, 2, 2, 3, 0]
    first, nearly, other, _, missing = numbers.hashes()
    assert first == nearly != other and missing == 0


def test_a_drift_s_basis_has_the_covariance_of_its_half_life():
    basis = drift.basis(np.array([0.0, 10, 30]), half_life=10)
    np.testing.assert_allclose(basis @ basis.T, [[1, 0.5, 0.125], [0.5, 1, 0.25], [0.125, 0.25, 1]], atol=1e-6)
