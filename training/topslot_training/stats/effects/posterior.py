"""What the wide model is made of, and what is known of its weights after some rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from topslot.types import Floats, Ints
from topslot_training.stats.effects import drift
from topslot_training.stats.effects.content import GUESSES, ContentBasis, ContentWeights
from topslot_training.stats.effects.likelihood import Binomial

LEVEL, AGE = "level:", "age:"
"""Two more fields: one that every row has the same id in, and the age of the row's ad."""
_AGES = 3600 * np.array([1, 4, 12, 24, 48, 96, 192, 384])  # the bounds of the age groups, in seconds
_OLDER_THAN_THE_LOG = 6 * 3600  # an ad that is seen this soon after the log begins is of unknown age
OWN_ROWS = len(_AGES) + 3
"""The posterior's first rows are the level's, the age groups' and that of unknown age. The vocabulary's follow."""
MOST_FAMILIARITY = 4.0  # on the scale of the network's other inputs, so that it learns from this one as quickly
_GUESSES = GUESSES | {"field": 0.05, "drift": 0.01, "age": 0.005, "level": 25.0}


class Bag(NamedTuple):
    """Each row has the next sizes[row] of the tokens."""

    tokens: Ints
    sizes: Ints


@dataclass(frozen=True)
class Examples:
    """Rows as the wide model sees them, oldest first. Ids and tokens are rows of the vocabulary."""

    bags: list[Bag]
    ids: Ints
    """[row, field]"""
    numbers: Floats
    """[row, number]"""
    time: Floats | None
    observed: Binomial


@dataclass(frozen=True)
class Structure:
    """The terms of a wide model. Weights come in groups named `kind:name`, and a group shares one prior variance."""

    fields: list[str]
    """The groups of the bags, then those of the columns of ids."""
    fallbacks: range
    """The vocabulary's rows that stand for many ids, and so have no effect."""
    content: ContentBasis
    variances: dict[str, float]
    half_lives: dict[str, float]
    """In seconds, for each field that drifts."""
    aged: str | None = None
    """The field of the ads, if they get an effect for their age."""

    def variance(self, group: str) -> float:
        return self.variances.get(group, first_guess(group))


def first_guess(group: str) -> float:
    return _GUESSES[group.partition(":")[0]]


def drift_of(field: str) -> str:
    return f"drift:{field}"


def familiarity(certainty: Floats, timed: bool) -> Floats:
    """A certainty as the network is given it.

    One view adds little certainty, yet ids that were seen once often differ from unseen ones, so small certainties are
    spread out. Not so in a log with times: there, how often an ad was shown mostly tells what the old ranker chose.
    """
    return certainty if timed else MOST_FAMILIARITY * np.sqrt(np.sqrt(certainty.clip(0)))


def moved_rows(values: Floats, new_rows: Ints, size: int, blank: float = 0.0) -> Floats:
    """`size` blanks, but for values[row] at each new_rows[row] that is not negative."""
    found = np.full(size, blank, values.dtype)
    found[new_rows[new_rows >= 0]] = values[new_rows >= 0]
    return found


@dataclass
class Posterior:
    """An independent normal for every weight. All but the content's arrays are [OWN_ROWS + vocabulary row].

    A *certainty* is the share of a weight's prior variance that the rows have removed.
    """

    mean: Floats
    certainty: Floats
    drift: Floats
    drift_certainty: Floats
    first_seen: Floats
    content: Floats
    content_certainty: Floats
    span: Floats
    """The time of the first row, and the time that `drift` holds for. NaN before any row."""

    @classmethod
    def blank(cls, vocabulary_rows: int, content: ContentBasis, level: float) -> Self:
        mean, certainty, drift, drift_certainty = np.zeros((4, OWN_ROWS + vocabulary_rows), np.float32)
        weights, weight_certainty = np.zeros((2, len(content.groups)), np.float32)
        mean[0], never = level, np.full(len(mean), np.nan)
        return cls(mean, certainty, drift, drift_certainty, never, weights, weight_certainty, np.full(2, np.nan))

    def copy(self) -> Posterior:
        return Posterior(**{name: values.copy() for name, values in vars(self).items()})

    def moved(self, new_rows: Ints, vocabulary_rows: int) -> Posterior:
        """For a new vocabulary, in which each old row is at new_rows[row], or nowhere if that is negative."""
        targets = np.append(np.arange(OWN_ROWS), np.where(new_rows < 0, -1, new_rows + OWN_ROWS))

        size = OWN_ROWS + vocabulary_rows
        arrays = {
            name: moved_rows(getattr(self, name), targets, size)
            for name in ("mean", "certainty", "drift", "drift_certainty")
        }
        return replace(self.copy(), **arrays, first_seen=moved_rows(self.first_seen, targets, size, np.nan))

    def age_rows(self, first_seen: Floats, time: Floats | float) -> Ints:
        """The row of the age group of ads that were first seen then. One that was never seen is new."""
        rows = 1 + _AGES.searchsorted(np.nan_to_num(time - first_seen), "right")
        return np.where(first_seen < self.span[0] + _OLDER_THAN_THE_LOG, OWN_ROWS - 1, rows)

    def fade(self, structure: Structure, field_of_row: Ints, time: float) -> None:
        """Let the drifts run on to a later time."""
        half_lives = [structure.half_lives.get(field, np.inf) for field in [*structure.fields, LEVEL]]
        kept = drift.correlation(np.nan_to_num(time - self.span[1]), np.array(half_lives)).astype(np.float32)
        by_row = np.append(kept[[-1] * OWN_ROWS], kept[field_of_row])
        self.drift *= by_row
        self.drift_certainty *= by_row**2
        self.span[1] = time

    def served(self, structure: Structure, field_of_row: Ints) -> tuple[Floats, ContentWeights]:
        """[vocabulary row, effect or familiarity], with drifts and ages folded into the effects; and the content."""
        effects = self.mean + self.drift
        table = np.column_stack([effects, familiarity(self.certainty, not np.isnan(self.span[1]))])[OWN_ROWS:]
        table[structure.fallbacks] = 0
        if structure.aged:
            ads = np.flatnonzero(field_of_row == structure.fields.index(structure.aged))
            table[ads, 0] += effects[self.age_rows(self.first_seen[OWN_ROWS + ads], self.span[1])]
        content = structure.content.served(self.content)
        return table, content._replace(level=content.level + float(effects[0]))
