"""A first config from the columns' names and values alone. The clicks refine it afterwards."""

from collections.abc import Mapping
from typing import Any

from topslot.errors import LogError
from topslot_training.analysis.inspection.guess import Guess
from topslot_training.analysis.inspection.kinds import guess_kinds
from topslot_training.analysis.inspection.links import guess_event_key, guess_table, note_unread_amounts
from topslot_training.analysis.inspection.parts import guess_parts, guess_position
from topslot_training.analysis.inspection.profile import Profile, profile_columns
from topslot_training.config import Reading
from topslot_training.data.joins.decision_rows import DecisionRows
from topslot_training.data.joins.events import EventFile
from topslot_training.data.reading.files import LogFile, find_files


def first_guess(
    files: list[LogFile],
    profiles: dict[str, Profile],
    event_files: list[EventFile],
    tables: Mapping[str, Any],
    reading: Reading,
) -> Guess:
    """The tables' columns are added to `profiles`. Of the log's, only those that all files have can be used."""
    guess = Guess(reading=reading.model_dump(exclude_defaults=True))
    for name in profiles.keys() - set.intersection(*(set(file.columns) for file in files)):
        guess.drop(name, "it is not in every file")
    in_log = {name: profile for name, profile in profiles.items() if name not in guess.left_out}
    guess_parts(guess, list(in_log.values()), clicks_elsewhere=any(file.kind != "conversion" for file in event_files))
    _refuse_missing_header(guess, files)
    guess_position(guess, files[0], list(in_log.values()))
    if isinstance(files[0], DecisionRows):  # the service's records have the other parts
        guess.parts = {part: name for part, name in guess.parts.items() if part in ("click", "ad", "query")}
    elif event_files:
        guess_event_key(guess, files[0], list(in_log.values()), event_files)
        note_unread_amounts(guess, event_files)
    for name, source in tables.items():
        own = profile_columns(table_files := find_files(source, reading))
        guess.tables[name] = {"path": source} | guess_table(name, own, in_log, table_files)
        added = {column: profile for column, profile in own.items() if column not in profiles}
        profiles |= added
        guess.table_of |= dict.fromkeys(added, name)
    usable = [profile for name, profile in profiles.items() if name not in guess.left_out]
    guess_kinds(guess, usable, {table["key"] for table in guess.tables.values()})
    return guess


def _refuse_missing_header(guess: Guess, files: list[LogFile]) -> None:
    """A column may well be named `2024`, so numbers among the names count only if no name is a usual one."""
    named = [name for name in guess.parts.values() if name not in guess.unsure]
    if not named and (headless := next((file for file in files if file.lacks_header), None)):
        raise LogError(f"{headless.path}: {headless.describe_header()}")
