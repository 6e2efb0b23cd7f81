"""The ways to learn from clicks."""
