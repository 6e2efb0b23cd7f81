"""A version beside a baseline or another version: the verdict in words, and the figures behind it."""

from topslot_training.report import quality
from topslot_training.report.content import Block, Figure, Result, Tone, table
from topslot_training.stats.scorecard import FEWEST_CLICKS, sign_of

TONES: dict[str, Tone] = {"better": "good", "worse": "bad", "cannot tell": "open"}
_PAGE_MEASURES = {"ndcg": "NDCG", "grouped_auc": "grouped AUC", "clicks_per_page": "clicks", "value_per_page": "value"}
_PAGE_TITLES = {
    "ranking": "Ranking within a request, on {pages:,} requests with a click, corrected for position",
    "random_pages": "What each would have earned a page, by reordering {pages:,} randomised pages",
}


def name_of(rival: Result) -> str:
    return f"`{rival['column']}`" if "column" in rival else f"version {rival['model']}"


def verdict(subject: str, rival: Result) -> str:
    if rival["verdict"] == "cannot tell":
        return f"These rows cannot tell whether {subject} is better than {name_of(rival)}."
    return f"{subject[0].upper()}{subject[1:]} predicts clicks {rival['verdict']} than {name_of(rival)}."


def _error(rival: Result, subset: str, meaning: str) -> list[Figure]:
    some = rival.get(subset)
    return quality.change(some["difference"], some["log_loss"], meaning) if some else []


def figures(rival: Result) -> list[Figure]:
    name, random = name_of(rival), rival.get("random_pages")
    found = _error(rival, "unseen", f"prediction error than {name}")
    found += _error(rival.get("with_levels") or {}, "unseen", f"error than {name} given a level for each position")
    if random and rival["unseen"] and rival["unseen"]["rows"] == rival["rows"]:
        key = "value_per_page" if "value_per_page" in random else "clicks_per_page"
        meaning = f"{_PAGE_MEASURES[key]} than {name} on randomised pages"
        found += quality.change(random["differences"][key], random[key]["value"], meaning)
    return found


def reasons(rival: Result, rows: int) -> list[str]:
    """Why the verdict is what it is. `rows` is how many the version scored."""
    name, unseen, levelled = name_of(rival), rival.get("unseen"), rival.get("with_levels")
    if not rival["rows"]:
        return [f"No row has a score from both the version and {name}."]
    if not unseen:
        return [
            "None of these rows is newer than the rows that were trained on, and a model flatters itself on rows that "
            "it has seen. Evaluate on a later log, or let `topslot compare --baseline` hold rows out."
        ]
    said = [
        f"On {unseen['rows']:,} rows it makes {quality.in_words(f)}."
        for f in _error(rival, "unseen", f"prediction error than {name}")
    ]
    for figure in _error(levelled or {}, "unseen", "error"):
        said.append(f"Once {name} is given a level for each position, the version makes {quality.in_words(figure)}.")
    for figure in _error(rival, "unseen_randomized", "error"):
        said.append(f"On the randomised rows, which no ranker has biased, it makes {quality.in_words(figure)}.")
    if rival["verdict"] == "cannot tell":
        said.append(_why_open(rival))
    if seen := rival["rows"] - unseen["rows"]:
        said.append(f"The verdict leaves out {seen:,} rows from the time that was trained on; the tables include them.")
    if gaps := rows - rival["rows"]:
        said.append(f"{gaps:,} rows have no score from {name}, and are not compared.")
    return [" ".join(said)] if said else []


def _why_open(rival: Result) -> str:
    if (clicks := rival["unseen"]["clicks"]) < FEWEST_CLICKS:
        return f"{clicks:.0f} clicks are too few to name a winner by."
    signs = {sign_of(model["unseen"]["difference"]) for model in variants(rival).values()}
    if len(signs) > 1:
        return "Only a result that holds both with and without those levels counts."
    if signs == {0}:
        return "A difference of that size may be chance."
    return (
        "All rows and the randomised ones disagree, as they can when the old ranker used a signal that the log lacks."
    )


def variants(rival: Result) -> Result:
    """The rival under its name, and with position levels if it has them."""
    name = name_of(rival).strip("`")
    return {name: rival} | ({f"{name} with levels": rival["with_levels"]} if rival.get("with_levels") else {})


def differences(title: str, rivals: Result) -> list[Block]:
    rows = (
        [name, *rival["differences"].values(), rival["randomized"] and rival["randomized"]["difference"]]
        for name, rival in rivals.items()
        if rival["rows"]
    )
    return table(title, ["", *quality.MEASURES.values(), "log loss on randomised rows"], rows)


def page_tables(subjects: Result, rivals: Result) -> list[Block]:
    """Each model's ranking measures. A rival's `differences` are the first subject's less its own."""
    blocks: list[Block] = []
    first = next(iter(subjects))
    for kind, title in _PAGE_TITLES.items():
        if not (own := subjects[first].get(kind)):
            continue
        found = {name: entry[kind] for name, entry in (subjects | rivals).items() if entry.get(kind)}
        found |= {f"{first} minus {name}": found[name]["differences"] for name in rivals if name in found}
        keys = [key for key in _PAGE_MEASURES if key in own]
        rows = ([name, *(entry[key] for key in keys)] for name, entry in found.items())
        blocks += table(title.format(**own), ["", *(_PAGE_MEASURES[key] for key in keys)], rows)
    return blocks
