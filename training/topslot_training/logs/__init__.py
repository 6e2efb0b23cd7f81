"""Reading what users have: files, their rows, and a whole log in time order."""
