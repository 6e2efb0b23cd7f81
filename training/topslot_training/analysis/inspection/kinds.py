"""What kind of feature each column is, by its values, or why it should not be one."""

import re
from collections import Counter

from topslot.features.kinds.vector import MAX_WIDTH
from topslot_training.analysis.inspection.guess import Guess
from topslot_training.analysis.inspection.parts import NAMES
from topslot_training.analysis.inspection.profile import Profile
from topslot_training.data.reading import times, values
from topslot_training.data.reading.names import WHEN, plain_name

_PRICES = r"bid(ding)?|cpc|cost|spend|revenue|paid|pay(ing)?_?price"
_AFTERWARDS = rf"(.*_)?({_PRICES}|propensity|pscore|dwell|pcvr|true)(_.*)?"
_MODELS = "model|rank(er|ing)?|prod(uction)?|legacy|old|current|baseline|ml|ctr"
_A_SCORE = rf"(.*_)?(pctr|pred(icted)?_ctr|({_MODELS})_(score|pred(iction)?|prob(ability)?))(_.*)?|prediction"
_THINGS = "user|advertiser|campaign|brand|site|app|city|country|ip|os|device"
_ID = rf"(.*_)?(id|hash|code|key|zip|uuid|type|category)(_.*)?|{_THINGS}"
_AMOUNT = r"(.*_)?(n|num|count|cnt|total|price|amount|budget|age|views|clicks|length|duration|days|seconds)(_.*)?"
_WORDS = r"(.*_)?(query|title|headline|description|text|search|terms?)"
_LOCAL_DATE = r"^(\d\d?[-/.]\d\d?[-/.]\d{4}\b|\d{4}/\d\d?/\d\d?\b|\d\d?/\d\d?/\d\d\b)"
_WITH_UNIT = r"^(-?[$€£] ?[\d.,]+|-?[\d.,]+ ?[%$€£])$"
_GROUPED = r"^-?(\d{1,3}([.,'\s]\d{3})+|\d+)([.,]\d+)?$"
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{4}"
_CATEGORY_LIMIT = 12  # with this few values, a category can learn whatever an amount could
_FEWEST_TEXTS = 30  # fewer distinct phrases are learned as well whole as by their words


def guess_kinds(guess: Guess, profiles: list[Profile], table_keys: set[str]) -> None:
    """For columns that play no part, and for the ad, the query and the tables' keys, which are features too."""
    units = {guess.parts.get("ad"), guess.parts.get("query"), *table_keys}
    ids = {guess.parts.get("ad"), *table_keys}
    free = [p for p in profiles if p.name in units or p.name not in guess.parts.values()]
    separators = {p.name: found for p in free if p.name not in units and (found := _list_separator(p))}
    if separators and (commonest := Counter(separators.values()).most_common(1)[0][0]) != "|":
        guess.reading["list_separator"] = commonest
    for profile in free:
        name, separator = profile.name, separators.get(profile.name)
        is_list = separator == guess.reading.get("list_separator", "|")
        kind = _kind(profile, is_list)
        if name in units:
            guess.kinds[name] = "text" if kind == "text" and name not in ids else "categorical"
        elif reason := _unusable(profile, kind) or _unique(profile, kind) or _grade(profile, guess):
            guess.drop(name, reason)
        else:
            guess.kinds[name] = kind
            _note_doubts(guess, profile, kind, separator)


def _note_doubts(guess: Guess, profile: Profile, kind: str, separator: str | None) -> None:
    name = profile.name
    if kind == "numeric" and profile.whole and not _named(_AMOUNT, profile):
        guess.integers.append(name)
    if kind == "numeric" and _named("(.*_)?score(_.*)?", profile) and name not in guess.table_of:
        guess.unsure[name] = "if it is the score of the model that you want to replace, take it out of the features"
    if kind == "text" and not _named(_WORDS, profile):
        guess.unsure[name] = "read as text, word by word; if each value is one name, list it as categorical"
    if kind != "list" and separator and kind != "vector":
        guess.unsure[name] = f"it may hold lists, but with {separator} between values, unlike reading.list_separator"
    if kind == "categorical" and profile.null_words and "NULL" not in guess.reading.get("missing", ()):
        guess.reading["missing"] = ["\\N", "NULL"]
        guess.unsure[name] = "`NULL` is taken for a gap, here and in every column (reading.missing)"


def _named(pattern: str, profile: Profile) -> bool:
    return bool(re.fullmatch(pattern, plain_name(profile.name)))


def _share(profile: Profile, pattern: str) -> float:
    return int(profile.sample.str.contains(pattern).sum()) / max(len(profile.sample), 1)


def _kind(profile: Profile, is_list: bool) -> str:
    if not profile.numeric and _vector_widths(profile):
        return "vector"
    if profile.is_list or is_list or _share(profile, r"(?s)^\[.*\]$") > 0.5:
        return "list"
    if not profile.numeric:
        return "text" if _is_text(profile) else "categorical"
    coded = profile.padded or profile.high > 2**53 or profile.distinct <= _CATEGORY_LIMIT
    return "categorical" if _named(_ID, profile) or (profile.whole and coded) else "numeric"


def _vector_widths(profile: Profile) -> set[int]:
    """Empty unless nearly every cell is several numbers, which are not all ids."""
    if _share(profile, _GROUPED) > 0.9 or _share(profile, r"\d.*[,| ].*\d") < 0.5 or _share(profile, '"') > 0:
        return set()
    sample = profile.sample.head(256)
    rows = values.vectors(sample.filter(sample != "[]"))
    numbers = rows.explode().drop_nulls()
    are_ids = ((numbers == numbers.round()) & (numbers >= -1)).all()
    return set() if are_ids or rows.null_count() > 0.1 * len(rows) else set(rows.list.len().drop_nulls())


def _list_separator(profile: Profile) -> str | None:
    """A comma or semicolon separates values if it does not read as punctuation, and those values recur."""
    if profile.numeric or profile.is_list or _share(profile, r"^\[") > 0.5 or _share(profile, _GROUPED) == 1:
        return None
    if _share(profile, r"\S\|\S") > 0.05 or (_share(profile, r"\|") > 0.05 and not _is_text(profile)):
        return "|"
    for separator in ",;":
        rows = profile.sample.str.split(separator)
        tokens, sizes = rows.explode().str.strip_chars(), rows.list.len()
        spaced = _share(profile, f"{separator} ") > _share(profile, separator) / 2
        phrases = int(tokens.str.count_matches(" ", literal=True).sum()) > len(tokens)
        recur = tokens.n_unique() < 0.9 * len(tokens)
        if _share(profile, separator) > 0.1 and recur and not phrases and (not spaced or sizes.n_unique() > 2):
            return None if _vector_widths(profile) else separator
    return None


def _is_text(profile: Profile) -> bool:
    if _named(_ID, profile) or profile.dated:
        return False
    phrases = _share(profile, rf"\w\W*\s\W*\w|{_UNSPACED}")
    if _named(_WORDS, profile):
        return phrases > 0.1 and profile.distinct > _CATEGORY_LIMIT
    longer = _share(profile, rf"\S\s+\S+\s+\S|{_UNSPACED}\S")
    return profile.distinct >= _FEWEST_TEXTS and (longer > 0.2 or (phrases > 0.5 and _words_recur(profile)))


def _words_recur(profile: Profile) -> bool:
    """People's names and towns have about as many words as values; phrases are made of far fewer."""
    distinct = profile.sample.unique()
    return distinct.str.to_lowercase().str.extract_all(r"\w+").explode().n_unique() < len(distinct) / 2


def _unusable(profile: Profile, kind: str) -> str | None:
    name = plain_name(profile.name)
    if not profile.name or name.startswith("unnamed") or re.search(r'["\\\x00-\x1f]|_duplicated_\d', profile.name):
        return "its name is empty, repeated or not plain"
    if profile.nested or _share(profile, r'^\[?\s*\{\s*"|^\[\s*\[') > 0.5:
        return "it holds objects"
    if profile.distinct + bool(profile.gaps) < 2:
        return "it never varies"
    if _named(_A_SCORE, profile):
        return "it looks like another model's score; to measure against it, give it to `evaluate --baseline`"
    like_a_part = any(
        _named(pattern, profile) for part in ("click", "position", "conversion") for pattern in NAMES[part]
    )
    if like_a_part or _named(_AFTERWARDS, profile):
        return "by its name, it is a bid, or is known only after the auction"
    if kind == "vector":
        widths = _vector_widths(profile)
        return None if len(widths) == 1 and max(widths) <= MAX_WIDTH else "its vectors vary in width, or are too wide"
    return _misspelled(profile, kind)


def _grade(profile: Profile, guess: Guess) -> str | None:
    """A rating in a table describes its ad. One in the log may be the user's verdict after the click."""
    if _named(r"(.*_)?rating(_.*)?", profile) and profile.name not in guess.table_of:
        return "if it is given after a click, it can be columns.grade; if it is known before, list it as numeric"
    return None


def _misspelled(profile: Profile, kind: str) -> str | None:
    if (_named(f"(.*_)?{WHEN}", profile) and profile.dated) if profile.numeric else profile.seconds is not None:
        return "it is a time"
    if _named(f"(.*_)?{WHEN}", profile) and times.are_serial_days(profile.sample):
        return "it looks like a spreadsheet's count of days; to use it as columns.time, save it as ISO 8601"
    if _share(profile, _LOCAL_DATE) == 1:
        return "it looks like a time, but is not ISO 8601; to use it as columns.time, set reading.time_format"
    if profile.numeric or profile.distinct <= _CATEGORY_LIMIT or kind == "list":
        return None
    if _share(profile, _WITH_UNIT) > 0.3:
        return "it looks like a number with a unit; save it without, or list it in features.categorical"
    if _share(profile, _GROUPED) == 1:
        return "its numbers have commas or points that are ambiguous; set reading.decimal, or reading.list_separator"
    return None


def _unique(profile: Profile, kind: str) -> str | None:
    counts_rows = profile.whole and profile.high - profile.low == profile.rows - 1
    if (kind == "categorical" or counts_rows) and profile.distinct > 0.95 * profile.rows:
        return "nearly every row has a value of its own"
    return None
