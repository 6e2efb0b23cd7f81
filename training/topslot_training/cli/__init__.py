"""The offline verbs of the `topslot` command: one file a verb, holding its options and its printing.

The verbs import their work only once they run, so `--help` is quick and needs no `train` extra.
"""

from topslot_training.cli.compare import compare
from topslot_training.cli.diagnose import diagnose
from topslot_training.cli.evaluate import evaluate
from topslot_training.cli.experiment import experiment
from topslot_training.cli.explain import explain
from topslot_training.cli.inspect import inspect
from topslot_training.cli.predict import predict
from topslot_training.cli.refresh import refresh
from topslot_training.cli.simulate import demo, simulate
from topslot_training.cli.train import train

VERBS = [
    demo,
    simulate,
    inspect,
    train,
    refresh,
    predict,
    explain,
    evaluate,
    compare,
    experiment,
    diagnose,
]
"""What the `topslot.verbs` entry point gives the command line, in the order that its help shows."""
