"""What each version earned during a live split."""
