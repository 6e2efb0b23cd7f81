"""Guesses each column's part from its name and its values."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from topslot_training.analysis.inspection.profile import Profile
from topslot_training.config import Config, parse_config

_NAMES = {  # the surer patterns first
    "click": [r"(is_|was_|has_|n_|num_)?click(ed|s)?(_bool|_flag|_count)?", "label|y|target|rated"],
    "impressions": [r"(n_|num_)?(impressions?|imps|views|shows)(_count)?"],
    "position": [
        r"(ad_|slot_|display_)?(position|pos)(_index|_number|_no)?",
        r"(ad_)?(slot|rank)(_index|_number|_no)?",
    ],
    "request": [r"(request|req|auction|srch|search|serp|display|page_?view)(_?id)?", r"(page|impression|session)_?id"],
    "time": [
        r"(event_|request_|log_|impression_)?(time_?stamp|date_?time|time|ts)(_ms|_s|_utc)?",
        "created_at|date|day|dt",
    ],
    "ad": [r"ad(_?id)?", r"(creative|item|product|prop|doc|document|listing|offer|banner)(_?id)?"],
    "query": [r"(search_)?(query|term)(_?id|_text)?", r"(keyword|kw)(_?id|_text)?"],
    "randomized": [r"(is_)?(random|randomi[sz]ed|shuffled|explore|exploration)(_bool|_flag)?"],
    "weight": [r"(sample_|row_|sampling_)?weight"],
    "conversion": [
        r"(is_|has_)?(conversions?|converted|conv|purchased?|booking|booked|install(ed)?|liked)(_bool|_flag)?"
    ],
    "propensity": ["propensity"],
}
_FITS: dict[str, Callable[[Profile], bool]] = {
    "click": lambda p: p.whole and p.low >= 0,
    "impressions": lambda p: p.whole and p.low >= 0 and not p.gaps,
    "position": lambda p: p.whole,
    "request": lambda p: not p.gaps and p.distinct > p.rows / 200,
    "time": lambda p: p.times and not p.gaps,
    "randomized": lambda p: p.binary and not p.gaps,
    "weight": lambda p: p.numeric and p.low >= 0 and not p.gaps,
    "conversion": lambda p: p.whole and p.low == 0 < p.high,
    "propensity": lambda p: p.numeric and p.low > 0 and p.high <= 1,
}
_AFTERWARDS = r"(.*_)?(propensity|pscore|bid|cpc|cost|spend|revenue|price_paid|paid|dwell|rating|pctr|pcvr|true)(_.*)?"
_ID = r"(.*_)?(id|hash|code|key|zip|uuid|type|category)(_.*)?"
_LOCAL_DATE = r"\d\d?[-/.]\d\d?[-/.]\d{4}\b|\d{4}/\d\d?/\d\d?\b|\d\d?/\d\d?/\d\d\b"
_WITH_UNIT = r"-?[$€£] ?[\d.,]+|-?[\d.,]+ ?[%$€£]"
_CATEGORY_LIMIT = 12


@dataclass
class Guess:
    parts: dict[str, str] = field(default_factory=dict)
    kinds: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    """Each column that is neither, and why."""
    context: list[str] = field(default_factory=list)

    def drop(self, name: str, reason: str) -> None:
        del self.kinds[name]
        self.left_out[name] = reason

    def _features(self) -> dict[str, list[str]]:
        keys = {"categorical": "categorical", "numeric": "numeric", "lists": "list"}
        listed = {key: [name for name in self.kinds if self.kinds[name] == kind] for key, kind in keys.items()}
        return listed | {"context": self.context}

    def config(self) -> Config:
        return parse_config({"columns": self.parts, "features": self._features()}, "the guessed config")

    def toml(self) -> str:
        def quoted(value: object) -> str:
            return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")

        sections: dict[str, dict[str, Any]] = {
            "columns": self.parts,
            "features": {key: names for key, names in self._features().items() if names},
        }
        lines = ["# Guessed by `topslot inspect`. Check that every feature is known before the auction."]
        for section, keys in sections.items():
            lines += [f"\n[{section}]", *(f"{key} = {quoted(value)}" for key, value in keys.items())]
        return "\n".join(
            [*lines, "", *(f"# left out {quoted(name)}: {why}" for name, why in self.left_out.items()), ""]
        )


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()).strip("_")


def _named_like(part: str, name: str) -> bool:
    return any(re.fullmatch(pattern, _plain(name)) for pattern in _NAMES[part])


def _best_match(part: str, profiles: list[Profile]) -> str | None:
    fitting = [p.name for p in profiles if _FITS.get(part, bool)(p)]
    return next((name for pattern in _NAMES[part] for name in fitting if re.fullmatch(pattern, _plain(name))), None)


def guess_columns(profiles: dict[str, Profile], everywhere: set[str]) -> Guess:
    """Only columns that are `everywhere`, in all files, can be used."""
    guess, free = Guess(), [p for p in profiles.values() if p.name in everywhere]
    for part in _NAMES:
        if name := _best_match(part, free):
            guess.parts[part] = name
            free = [p for p in free if p.name != name or part in ("ad", "query")]
    binary = [p.name for p in free if p.binary and not p.gaps and p.distinct == 2]
    if "click" not in guess.parts and len(binary) == 1:
        guess.parts["click"] = binary[0]
    counted = "click" in guess.parts and profiles[guess.parts["click"]].high > 1
    if not counted and re.search("views|shows", guess.parts.get("impressions", "").lower()):
        del guess.parts["impressions"]  # beside 0/1 clicks, it is the item's popularity
    if "conversion" not in guess.parts:
        guess.parts.pop("propensity", None)
    for name, profile in profiles.items():
        if name in (guess.parts.get("ad"), guess.parts.get("query")):
            guess.kinds[name] = "categorical"
        elif name not in guess.parts.values():
            guess.kinds[name] = _kind(profile)
            if reason := ("it is not in every file" if name not in everywhere else _unusable(profile)):
                guess.drop(name, reason)
    return guess


def _kind(profile: Profile) -> str:
    if profile.lists > (profile.rows - profile.gaps) / 20:
        return "list"
    coded = profile.padded or profile.high > 2**53 or profile.distinct <= _CATEGORY_LIMIT
    if not profile.numeric or re.fullmatch(_ID, _plain(profile.name)) or (profile.whole and coded):
        return "categorical"
    return "numeric"


def _unusable(profile: Profile) -> str | None:
    name = _plain(profile.name)
    if not name or name.startswith("unnamed") or re.search(r'["\\\x00-\x1f]|_duplicated_\d', profile.name):
        return "its name is empty, repeated or not plain"
    if profile.nested:
        return "it holds objects"
    if profile.distinct + bool(profile.gaps) < 2:
        return "it never varies"
    if name == "rating":
        return "if it is given after a click, it can be columns.grade"
    named_like = [part for part in ("click", "position", "conversion") if _named_like(part, name)]
    if named_like or re.fullmatch(_AFTERWARDS, name):
        return "by its name, it is a bid, or is known only after the auction"
    if profile.times and (not profile.numeric or _named_like("time", name)):
        return "it is a time"
    if profile.examples and all(re.match(_LOCAL_DATE, example) for example in profile.examples):
        return "it looks like a time, but is not ISO 8601; save it as 2026-03-01T09:30 to use it as columns.time"
    if profile.distinct > _CATEGORY_LIMIT and any(re.fullmatch(_WITH_UNIT, example) for example in profile.examples):
        return "it looks like a number with a unit; save it without, or list it in features.categorical"
    counts_rows = profile.whole and profile.high - profile.low == profile.rows - 1
    if (_kind(profile) == "categorical" or counts_rows) and profile.distinct > 0.95 * profile.rows:
        return "nearly every row has a value of its own"
    return None
