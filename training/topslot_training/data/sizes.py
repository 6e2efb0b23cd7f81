"""How many rows are held in memory for each purpose. These, and not the length of a log, set the peak."""

from dataclasses import astuple, dataclass

_USUAL_ROW_BYTES = 1000  # the sizes hold for rows up to this, and shrink for wider ones such as long vectors


@dataclass(frozen=True)
class Sizes:
    """In rows. Larger is a little more exact, and costs memory and time."""

    sample: int = 100_000
    """Drawn from the whole log, for scalings and quantiles."""
    part: int = 200_000
    """The most in one part of the log. The held-out rows are one part."""
    search: int = 300_000
    """The latest, on which matches, pairs, drifts and prior variances are found."""
    window: int = 1_000_000
    """A log up to this long has its effects fitted all together."""
    replay: int = 100_000
    """The latest, which a version keeps so that a warm start can fit them together with the new ones."""

    def for_rows_of(self, size: float) -> Sizes:
        """For rows of this many bytes."""
        return Sizes(*(max(1, int(rows * min(1, _USUAL_ROW_BYTES / size))) for rows in astuple(self)))
