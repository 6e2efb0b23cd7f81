"""The decision log's stored formats: what the service writes, and the one reader of them all."""
