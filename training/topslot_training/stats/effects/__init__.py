"""Each id's own effect on a rate, shrunk by how little is known about it."""
