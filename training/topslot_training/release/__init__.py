"""From a trained model to a version that may be served."""
