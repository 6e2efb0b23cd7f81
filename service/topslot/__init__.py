"""Debiased click-through-rate scoring for ad servers. Start at `topslot.scorer.Scorer`."""

import os

# ONNX Runtime's official builds report usage to their maker unless this is set before it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
