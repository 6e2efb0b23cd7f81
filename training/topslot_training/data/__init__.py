"""From users' files to checked rows in time order, and from rows to the graph's inputs."""
