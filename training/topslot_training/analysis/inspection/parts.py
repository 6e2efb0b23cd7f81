"""Which column plays which part: the name suggests it, and the values must bear it out."""

from collections.abc import Callable

import polars as pl

from topslot_training.analysis.inspection.guess import Guess
from topslot_training.analysis.inspection.profile import Profile
from topslot_training.data.reading import times, values
from topslot_training.data.reading.cells import numbered_batches
from topslot_training.data.reading.files import LogFile
from topslot_training.data.reading.names import ORDER, VALUE, WHEN, named_like

NAMES = {  # the surer patterns first
    "click": [r"(is_|was_|has_|n_|num_)?click(ed|s)?(_bool|_flag|_count)?", "label|y|target|rated"],
    "impressions": [r"(n_|num_)?(impressions?|imps|views|shows)(_count)?"],
    "position": [
        r"(ad_|slot_|display_)?(position|pos)(_index|_idx|_number|_num|_no)?",
        r"(ad_)?(slot|rank)(_index|_idx|_number|_num|_no)?",
    ],
    "request": [r"(request|req|auction|srch|search|serp|display|page_?view)(_?id)?", r"(page|impression|session)_?id"],
    "time": [
        r"(event_|request_|log_|impression_)?(time_?stamp|date_?time|time|ts)(_ms|_s|_utc)?",
        f"(served|shown|displayed|logged|requested|created)_{WHEN}",
        "date|day|dt",
    ],
    "ad": [r"ad(_?id)?", r"(creative|item|product|prop|doc|document|listing|offer|banner)(_?id)?", "sku|asin"],
    "query": [r"(search_)?(query|term)_?id", r"(search_)?(query|term)(_text)?", r"(keyword|kw)(_?id|_text)?"],
    "randomized": [r"(is_)?(random|randomi[sz]ed|shuffled|explore|exploration)(_bool|_flag)?"],
    "weight": [r"(sample_|row_|sampling_)?weight"],
    "conversion": [
        r"(is_|has_)?(conversions?|converted|conv|purchased?|booking|booked|install(ed)?|liked)(_bool|_flag)?"
    ],
    "conversion_time": [f"{ORDER}_{WHEN}"],
    "value": VALUE,
    "propensity": ["propensity"],
}
_FITS: dict[str, Callable[[Profile], bool]] = {
    "click": lambda p: p.binary or (p.whole and p.low >= 0),
    "impressions": lambda p: p.whole and p.low >= 0 and not p.gaps,
    "position": lambda p: p.whole,
    "request": lambda p: not (p.gaps or p.is_list or p.nested) and p.distinct > p.rows / 200,
    "time": lambda p: not p.gaps and p.seconds is not None,
    "ad": lambda p: not p.is_list,
    "query": lambda p: not p.is_list,
    "randomized": lambda p: p.binary and p.low >= 0 and not p.gaps,
    "weight": lambda p: p.numeric and p.low >= 0 and not p.gaps,
    "conversion": lambda p: p.whole and p.high > 0 and (p.binary or p.low == 0),
    "conversion_time": lambda p: p.seconds is not None,
    "value": lambda p: (
        p.numeric and p.low >= 0 and (p.gaps > p.rows / 2 or (p.sample == "0").sum() > len(p.sample) / 2)
    ),
    "propensity": lambda p: p.numeric and p.low > 0 and p.high <= 1,
}
_NEEDS = {"conversion_time": ["conversion", "time"], "value": ["conversion"], "propensity": ["conversion"]}
_DAY_SECONDS = 86400
_FEWEST_PAGES, _NEARLY_ALL = 20, 0.9  # a few pages are cut short by a file's end, or have a gap
_OTHER_TIME = rf"(.*_)?({WHEN}|hour|day|dt)"
_NOT_WHEN_SHOWN = (
    rf".*(created|updated|modified|sign_?up|regist|birth|release|launch|start|end|expir|first|last|{ORDER}).*"
)


def guess_parts(guess: Guess, profiles: list[Profile], clicks_elsewhere: bool) -> None:
    """If the clicks are `elsewhere`, in events, a column is taken for them only by a sure name."""
    by_name, free = {p.name: p for p in profiles}, list(profiles)
    for part, patterns in NAMES.items():
        fitting = [
            p.name for p in free if any(named_like(pattern, [p.name]) for pattern in patterns) and _FITS[part](p)
        ]
        patterns = patterns[:1] if part == "click" and clicks_elsewhere else patterns
        found = [name for pattern in patterns for name in named_like(pattern, fitting)]
        if part == "time" and (not found or named_like(patterns[-1], found[:1])):
            found = _other_times(guess, free, by_name[found[0]] if found else None) or found
        if found and all(need in guess.parts for need in _NEEDS.get(part, ())):
            guess.parts[part] = found[0]
            free = [p for p in free if p.name != found[0]]
    binary = [p.name for p in free if p.binary and not p.gaps and p.distinct == 2]
    if "click" not in guess.parts and len(binary) == 1 and not clicks_elsewhere:
        guess.parts["click"] = binary[0]
        guess.unsure[binary[0]] = "taken for the click, as the only column of two values"
    counted = "click" in guess.parts and by_name[guess.parts["click"]].high > 1
    if not counted and named_like(".*(views|shows).*", [guess.parts.get("impressions", "")]):
        del guess.parts["impressions"]  # beside 0/1 clicks, it is the item's popularity
    if "time" in guess.parts:
        _note_time_format(guess, by_name[guess.parts["time"]])


def guess_position(guess: Guess, file: LogFile, profiles: list[Profile]) -> None:
    """Where no name said which it is, the position is the column that numbers each request's rows."""
    if "position" in guess.parts or not (request := guess.parts.get("request")):
        return
    names = [
        p.name for p in profiles if p.whole and p.low in (0, 1) and not p.gaps and p.name not in guess.parts.values()
    ]
    if not names:
        return
    rows, _ = next(numbered_batches(file, [request, *names]))
    for name in names:
        slots = pl.DataFrame({"request": values.texts(rows[request]), "slot": values.numbers(rows[name])})
        slot, size = pl.col("slot"), pl.len()
        counts = (slot.min() <= 1) & (slot.max() - slot.min() + 1 == size) & (slot.n_unique() == size)
        pages = slots.group_by("request").agg(size=size, counts=counts).filter(pl.col("size") > 1)
        if len(pages) >= _FEWEST_PAGES and pages["counts"].sum() > _NEARLY_ALL * len(pages):
            guess.parts["position"] = name
            guess.unsure[name] = "taken for the position, since it numbers the rows of each request"
            return


def _note_time_format(guess: Guess, time: Profile) -> None:
    if time.time_format:
        guess.reading["time_format"] = time.time_format
        guess.unsure[time.name] = f"its times are read as {time.time_format} (reading.time_format)"
    elif time.numeric and time.high < times.YEARS[0]:
        guess.reading["time_format"] = "%s"
        guess.unsure[time.name] = "its numbers are too small for Unix times, and are read as seconds since some start"


def _other_times(guess: Guess, free: list[Profile], day: Profile | None) -> list[str]:
    """Calendar times that every row has, such as `click_time` in a log of clicks. The finest is the likeliest.

    If the log has a `day`, as a partition gives it, they must be finer than that and fall on the same days.
    """
    plausible = [p for p in free if not p.gaps and p.distinct > 1 and not named_like(_NOT_WHEN_SHOWN, [p.name])]
    dated = [p for p in plausible if (not p.numeric or named_like(_OTHER_TIME, [p.name])) and p.dated]
    dated = [p for p in dated if day is None or (p.distinct > day.distinct and _on_the_days_of(p, day))]
    names = [p.name for p in sorted(dated, key=lambda p: -p.distinct)]
    if names:
        guess.unsure[names[0]] = "taken for the time at which a row was shown, since no column has a usual name for it"
    return names


def _on_the_days_of(time: Profile, day: Profile) -> bool:
    """With a day to spare on each side, since the two may be in different zones."""
    assert time.seconds is not None and day.seconds is not None
    days = day.seconds.to_numpy()
    return bool(time.seconds.is_between(days.min() - _DAY_SECONDS, days.max() + 2 * _DAY_SECONDS).all())
