"""The columns by which a log is joined to its events and to its tables."""

from itertools import combinations

import polars as pl

from topslot.errors import LogError
from topslot_training.analysis.inspection.guess import Guess
from topslot_training.analysis.inspection.profile import Profile, profile_columns
from topslot_training.config import Config
from topslot_training.data.joins.decisions import KEY
from topslot_training.data.joins.events import EventFile, event_columns
from topslot_training.data.reading import values
from topslot_training.data.reading.cells import numbered_batches
from topslot_training.data.reading.files import LogFile
from topslot_training.data.reading.names import WHEN, named_like

_NEARLY_UNIQUE = 0.99
_LONGEST_KEY = 3
_MOST_CANDIDATES = 10


def guess_event_key(guess: Guess, file: LogFile, profiles: list[Profile], event_files: list[EventFile]) -> None:
    """The fewest shared columns that tell the log's first rows apart, or failing that all that may be ids."""
    in_events = set.intersection(*(set(source.file.columns) for source in event_files))
    parts = guess.parts
    if set(KEY) <= in_events and "id" not in file.columns and {"request", "ad"} <= parts.keys():
        return  # these are the events of /rank's users, which the join knows
    labels = {parts.get(part) for part in ("click", "conversion", "time", "value")}
    shared = [p for p in profiles if p.name in in_events - labels and not (p.fractions or p.is_list or p.nested)]
    shared = [p for p in shared if p.numeric or not p.dated]
    if not shared:
        raise LogError(
            f"{file.path} and its events share no column of ids: give the same name to the one that links them"
        )
    names = [p.name for p in sorted(shared, key=lambda p: (p.gaps > 0, -p.distinct))][:_MOST_CANDIDATES]
    rows, _ = next(numbered_batches(file, None))
    rows = rows.filter(values.row_hashes(rows).is_first_distinct())
    for key in (key for size in range(1, _LONGEST_KEY + 1) for key in combinations(names, size)):
        if values.row_hashes(rows[list(key)]).n_unique() >= _NEARLY_UNIQUE * len(rows):
            guess.event_key = list(key)
            if len(key) == 1 and key[0] not in parts.values():
                guess.drop(key[0], "it is the events' key, and each row has its own")
            return
    guess.event_key = names
    guess.unsure[names[0]] = "no shared columns tell all rows apart, so an event goes to the latest row with its key"


def note_unread_amounts(guess: Guess, event_files: list[EventFile]) -> None:
    """Conversions may have their value under a name that is not a usual one."""
    source = next((source for source in event_files if source.kind == "conversion"), None)
    if source is None or "value" in (read := event_columns(source, guess.event_key, Config())):
        return
    for name, profile in profile_columns([source.file]).items():
        is_used = name in (*guess.event_key, *read.values()) or named_like("(.*_)?(id|no|number)", [name])
        if profile.numeric and not profile.dated and not is_used:
            guess.unsure.setdefault(name, "if it is what a conversion was worth, name it in columns.value")


def guess_table(name: str, own: dict[str, Profile], log: dict[str, Profile], files: list[LogFile]) -> dict[str, str]:
    """Its `key` is the column shared with the log that has the most values. If that repeats, it needs a `time`."""
    shared = [
        p for p in own.values() if p.name in log and not (p.is_list or p.fractions or (p.dated and not p.numeric))
    ]
    if not shared:
        raise LogError(f"table `{name}` shares no column of ids with the log: give its key the log's name for it")
    key = max(shared, key=lambda p: (p.distinct, log[p.name].distinct)).name
    keys = pl.concat(values.texts(rows[key]) for file in files for rows, _ in numbered_batches(file, [key]))
    if not keys.is_duplicated().any():
        return {"key": key}
    dated = [p.name for p in own.values() if not p.gaps and p.dated and p.name != key]
    likely = named_like(r".*(updated|modified|valid|effective|from|as_of|snapshot).*", dated)
    times = likely or named_like(f"(.*_)?{WHEN}", dated)
    return {"key": key} | ({"time": times[0]} if times else {})
