"""What only the rows beside their clicks can settle: leaks, integers that are ids, and the context."""

import numpy as np
import polars as pl

from topslot_training.analysis.inspection.findings import Finding, finding
from topslot_training.analysis.inspection.guess import Guess
from topslot_training.analysis.inspection.integers import judge_integers
from topslot_training.analysis.inspection.profile import Profile
from topslot_training.data.leaks import find_leaks
from topslot_training.data.log import Log
from topslot_training.data.parsed import feature_column
from topslot_training.data.reading import values
from topslot_training.data.reading.names import named_like


def drop_leaks(guess: Guess, log: Log, profiles: dict[str, Profile]) -> list[Finding]:
    found = []
    for name, fault in find_leaks(log).items():
        guess.drop(name, fault)
        examples = profiles[name].examples if name in profiles else []
        found.append(finding(1, f"feature `{name}` is a leak: {fault}", examples))
    return found


def refine(guess: Guess, log: Log, profiles: dict[str, Profile]) -> None:
    _settle_integers(guess, log)
    guess.context = _shared_by_requests(guess, log)
    _guess_segment(guess)
    _guess_ad(guess, profiles)


def _settle_integers(guess: Guess, log: Log) -> None:
    sample = log.sample
    views = (sample["weight"] / sample.get_column("stands_for", default=pl.Series([1.0]))).to_numpy().astype(np.float64)
    clicks, ads = views * sample["label"].to_numpy(), sample["ad"].to_numpy() if "ad" in sample else None
    for name in (name for name in guess.integers if name in guess.kinds):
        verdict = judge_integers(sample[feature_column(name)].to_numpy(), clicks, views, ads)
        guess.kinds[name] = "categorical" if verdict.are_ids else "numeric"
        if not verdict.sure:
            taken, other = ("ids", "numeric") if verdict.are_ids else ("amounts", "categorical")
            guess.unsure[name] = (
                f"its whole numbers are taken for {taken}, on weak evidence; if not, list it as {other}"
            )


def _guess_segment(guess: Guess) -> None:
    """Placements have different layouts, so each may need a position curve of its own."""
    shared = [name for name in guess.context if guess.kinds[name] == "categorical"]
    if "position" in guess.parts and (found := named_like("(placement|surface|page_type|layout)(_id|_type)?", shared)):
        guess.parts["segment"] = found[0]


def _guess_ad(guess: Guess, profiles: dict[str, Profile]) -> None:
    """Where no name said which it is, the ad is the finest id that differs within a request, a table's key first."""
    if "ad" in guess.parts or not {"request", "position"} <= guess.parts.keys():
        return
    own = [name for name, kind in guess.kinds.items() if kind == "categorical" and name not in guess.context]
    own = [name for name in own if name not in guess.table_of and name not in guess.parts.values()]
    keys = [name for name in own if any(table["key"] == name for table in guess.tables.values())]
    if ids := keys or named_like(".*_(id|key|uuid)", own):
        guess.parts["ad"] = ad = max(ids, key=lambda name: profiles[name].distinct)
        guess.unsure[ad] = "taken for the ad, as the finest id that differs within a request"


def _shared_by_requests(guess: Guess, log: Log) -> list[str]:
    """Features that never differ within a request; without request ids, just the query. A table's follow its key."""
    keys = {name: guess.tables[table]["key"] for name, table in guess.table_of.items()}
    names = [name for name in guess.kinds if name != guess.parts.get("ad") and name not in keys]
    rows = next(rows for rows in log.batches() if len(rows))
    if not log.config.columns.request or (requests := rows["request"].n_unique()) == len(rows):
        shared = {guess.parts.get("query")}
    else:
        pairs = {name: values.row_hashes(rows[["request", feature_column(name)]]) for name in names}
        shared = {name for name, hashes in pairs.items() if hashes.n_unique() == requests}
    return [name for name in guess.kinds if keys.get(name, name) in shared]
