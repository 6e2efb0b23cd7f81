"""What a row's numbers say about it, before any of its ids' clicks.

The content is linear in every number, adds a spline in each numeric feature, and adds the products of numeric features
and of matched vectors' components. Being part of the regression, it learns from an ad's thousandth row only what that
ad's own effect does not explain.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from topslot.features.schema import Number
from topslot.types import Floats, Ints
from topslot_training.stats.effects.design import Block, Dense, Products

_KNOTS = 9  # of a spline, at the number's quantiles. More follow sharper bends, and cost serving time.
_SPLINE_COLUMNS = 120  # shared among the splines, each of which keeps its 2 to 6 smoothest shapes
_MOST_MULTIPLIED = 24  # the products of more numeric features than this are left to the deep layers
_NEGLIGIBLE = 1e-4  # a direction with less variance than this share of its group's first is dropped
_ROWS_IN_CACHE = 4096
GUESSES = {"slopes": 0.02, "match": 0.05, "vector": 0.002, "spline": 0.003, "products": 3e-4, "vector products": 3e-4}
"""First guesses at the variance of each kind of group's weights."""


class ContentWeights(NamedTuple):
    """The content as the graph computes it from the numbers x: x . slopes + relu(x[bent] - knots) . bends + x' P x."""

    level: float
    slopes: Floats
    bends: Floats
    products: Floats


@dataclass(frozen=True)
class ContentBasis:
    """Turns numbers into the regression's columns, rotated so that those of one group are uncorrelated."""

    bent: Ints
    """[hinge]: the number that each hinge bends"""
    knots: Floats
    mean: Floats
    """[number + hinge]"""
    rotation: Floats
    """[column, number + hinge]"""
    products: Ints
    """[block, left or right, start or stop]: the ranges of numbers that each block of products multiplies"""
    groups: list[str]
    """The group of each weight: first the columns', then the products'."""

    def blocks(self, numbers: Floats) -> list[Block]:
        """`numbers` is [row, number]."""
        across = np.ascontiguousarray(numbers.T)
        columns, centre = np.empty((len(self.rotation), len(numbers)), np.float32), self.rotation @ self.mean
        for start in range(0, len(numbers), _ROWS_IN_CACHE):
            rows = slice(start, start + _ROWS_IN_CACHE)
            columns[:, rows] = self.rotation @ _expanded(across[:, rows], self.bent, self.knots) - centre[:, None]
        return [Dense(columns), *(Products(*(across[slice(*ends)] for ends in block)) for block in self.products)]

    def served(self, weights: Floats) -> ContentWeights:
        start, count = len(self.rotation), len(self.mean) - len(self.bent)
        plain, products = weights[:start] @ self.rotation, np.zeros((count, count), np.float32)
        for left, right in self.products:
            cells = products[slice(*left), slice(*right)]
            cells += weights[start : (start := start + cells.size)].reshape(cells.shape)
        return ContentWeights(-float(plain @ self.mean), plain[:count], plain[count:], products)


def _expanded(across: Floats, bent: Ints, knots: Floats) -> Floats:
    return np.concatenate([across, np.maximum(across[bent] - knots[:, None], 0)])


def fit_basis(
    numbers: Floats, layout: Sequence[Number], left_out: Collection[str], vector_matches: Sequence[tuple[str, str]]
) -> ContentBasis:
    """`numbers` is a sample of [row, number], laid out as `layout`. The features in `left_out` get no weights."""
    across = numbers.T.astype(np.float64)
    used = [i for i, number in enumerate(layout) if number.features[0] not in left_out]
    values = [i for i in used if layout[i].role == "value"]
    knots = {i: _knots(across[i]) for i in values}
    bent = np.array([i for i in values for _ in knots[i]], np.int64)
    at = np.concatenate([np.empty(0), *knots.values()])
    expanded = _expanded(across, bent, at)
    covariance = np.atleast_2d(np.cov(expanded, ddof=0)) if len(expanded) else np.empty((0, 0))
    directions: dict[str, Floats] = {}
    for group in dict.fromkeys(_linear_group(layout[i]) for i in used):
        members = np.eye(len(expanded))[[i for i in used if _linear_group(layout[i]) == group]]
        directions[group] = _principal(members, covariance)
    for i in values:
        shapes = np.eye(len(expanded))[len(across) + np.flatnonzero(bent == i)]
        shapes[:, i] -= shapes @ covariance[i] / max(covariance[i, i], 1e-12)  # what a straight line cannot do
        found = _principal(shapes, covariance)[: np.clip(_SPLINE_COLUMNS // len(values), 2, 6)]
        if len(found):
            directions[f"spline:{layout[i].features[0]}"] = found / np.sqrt(found[0] @ covariance @ found[0])
    products = _products(layout, values, vector_matches)
    groups = [group for group, found in directions.items() for _ in found]
    groups += [group for group, (left, right) in products for _ in range(len(range(*left)) * len(range(*right)))]
    return ContentBasis(
        bent,
        at.astype(np.float32),
        expanded.mean(1).astype(np.float32),
        np.concatenate([np.empty((0, len(expanded))), *directions.values()]).astype(np.float32),
        np.array([ranges for _, ranges in products], np.int64).reshape(-1, 2, 2),
        groups,
    )


def _knots(values: Floats) -> Floats:
    """A hinge at the least or the greatest value would be a straight line."""
    knots = np.unique(np.quantile(values, np.linspace(0.03, 0.97, _KNOTS), method="nearest"))
    inner: Floats = knots[(knots > values.min()) & (knots < values.max())]
    return inner


def _linear_group(number: Number) -> str:
    name = " x ".join(number.features)
    return {"component": f"vector:{name}", "match": f"match:{name}"}.get(number.role, "slopes:")


def _principal(members: Floats, covariance: Floats) -> Floats:
    """Uncorrelated mixtures of some directions, the most variable first. A rotation leaves their prior as it was."""
    variances, axes = np.linalg.eigh(members @ covariance @ members.T)
    kept = variances > max(_NEGLIGIBLE * variances.max(initial=0), 1e-9)
    mixtures: Floats = (axes.T[kept] @ members)[::-1]
    return mixtures


type Range = tuple[int, int]


def _products(
    layout: Sequence[Number], values: list[int], vector_matches: Sequence[tuple[str, str]]
) -> list[tuple[str, tuple[Range, Range]]]:
    def components(name: str) -> Range:
        found = [i for i, number in enumerate(layout) if number.role == "component" and number.features == (name,)]
        return found[0], found[-1] + 1

    runs = [[i for _, i in run] for _, run in groupby(enumerate(values), lambda item: item[1] - item[0])]
    ranges = [(run[0], run[-1] + 1) for run in runs] if 1 < len(values) <= _MOST_MULTIPLIED else []
    numeric = [("products:", (left, right)) for i, left in enumerate(ranges) for right in ranges[i:]]
    return numeric + [(f"vector products:{a} x {b}", (components(a), components(b))) for a, b in vector_matches]
