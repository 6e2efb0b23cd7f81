"""The one training loop, and what it stands on: batches, optimisers and checkpoints."""
