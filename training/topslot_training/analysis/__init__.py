"""What the commands find out about a log or a version."""
