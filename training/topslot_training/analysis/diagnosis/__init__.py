"""`topslot diagnose`: how the users of a log scan a page."""
