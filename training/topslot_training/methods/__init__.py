"""The ways to learn from clicks and from what follows them."""
