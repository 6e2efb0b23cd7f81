"""What `topslot inspect` prints."""

from topslot_training.report.content import Block, Result, points, table
from topslot_training.report.position import NO_POSITIONS


def audit(result: Result) -> list[Block]:
    clicks = "" if result["clicks"] is None else f" and {result['clicks']:,.0f} clicks"
    span = f", from {result['time_span'][0]} to {result['time_span'][1]}" if result["time_span"] else ""
    columns = ([c["name"], c["part"], c["distinct"], c["gaps"], ", ".join(c["examples"])] for c in result["columns"])
    return [
        f"{result['rows']:,} rows{clicks} in {len(result['files']):,} file{'s' * (len(result['files']) > 1)}{span}.",
        *table("Columns", ["name", "part", "distinct (about)", "gaps", "examples"], columns),
        *table("CTR by position", ["position", "impressions", "CTR"], (p.values() for p in result["positions"])),
        *[NO_POSITIONS] * (len(result["positions"]) == 1),
        *table(
            "Findings",
            ["count", "what", "examples"],
            ([f["count"], f["what"], "; ".join(f["examples"])] for f in result["findings"]),
        ),
        *points("Unsure: check these in the config", (f"`{name}`: {why}." for name, why in result["unsure"].items())),
    ]
