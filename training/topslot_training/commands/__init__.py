"""One file for each verb. Each is also a function of the package."""
