"""How the fitting went: learning curves, and the search for the adversarial weight."""

from topslot_training.report.charts import Line, chart
from topslot_training.report.content import Block, Result, table


def learning_curves(stages: dict[str, Result]) -> list[Block]:
    """A stage's `losses` begin with the one before its first epoch, and `best` is the epoch that was kept."""
    stages = {name: stage for name, stage in stages.items() if len(stage.get("losses", ())) > 1}
    lines = [
        Line(f"{name}: kept epoch {stage['best']}", list(enumerate(stage["losses"]))[min(stage["best"], 1) :])
        for name, stage in stages.items()
    ]
    if not (charts := chart("Log loss on held-out rows as the network trains", "epoch", lines)):
        return []
    said = "Training watches the error on held-out rows, and keeps the weights from the epoch that did best."
    if any(stage["losses"][-1] > stage["losses"][stage["best"]] for stage in stages.values()):
        said += " Where the curve rises, the network had begun to memorise its rows. Those later epochs were undone."
    if any(stage["best"] == 0 for stage in stages.values()):
        said += " Epoch 0 means that the network found nothing to add to the simpler parts of the model."
    return [said, *charts]


def adversary(record: Result) -> list[Block]:
    if (weight := record.get("adversarial_weight")) is None:
        return []
    used = f"was trained with a weight of {weight:g}" if weight else "was not used"
    why = f" What decided that: {record['weight_chosen_by']}." if record.get("weight_chosen_by") else ""
    trials = (
        [f"{trial['weight']:g}", {"value": trial["gain"], "high": trial["gain"] + 2 * trial["error"]}]
        for trial in record.get("weight_trials") or ()
        if trial["weight"]
    )
    return [
        f"The adversary, which hides position from the network, {used}.{why}",
        *table("What an adversary gains", ["weight", "log loss saved"], trials),
    ]
