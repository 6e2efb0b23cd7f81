"""The gate's answer."""

from dataclasses import dataclass, field
from typing import Literal

from topslot.types import Record
from topslot_training.stats.checks import Finding
from topslot_training.stats.scorecard import Interval


class Verdict(Record):
    """`fail` is evidence that the version is worse. `cannot tell` is a doubt that the rows at hand cannot settle."""

    verdict: Literal["pass", "fail", "cannot tell"]
    reasons: list[str]
    evidence: list[str]
    against: str | None
    """The version that it was compared with."""
    log_loss_difference: Interval | None
    """Its log loss less that version's, on rows that neither had learned."""
    findings: list[Finding]


@dataclass
class Case:
    """What the checks have found so far. Each entry is a sentence without its full stop."""

    failures: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    evidence: list[str] = field(default_factory=list)
    against: str | None = None
    log_loss_difference: Interval | None = None

    def verdict(self, findings: list[Finding]) -> Verdict:
        odd = [f"{found.count:,} {found.what} ({found.examples[0]})" for found in findings if found.blocking]
        return Verdict(
            verdict="fail" if self.failures else "cannot tell" if odd or self.doubts else "pass",
            reasons=[*self.failures, *odd, *self.doubts],
            evidence=self.evidence,
            against=self.against,
            log_loss_difference=self.log_loss_difference,
            findings=findings,
        )
