"""The position curve, measured apart from any model."""
