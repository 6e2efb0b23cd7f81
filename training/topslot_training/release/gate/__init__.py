"""Whether a new version may take over from the current one: the checks on its rows, and on the version as it ships."""
