"""What the service says over HTTP: requests, answers and their description."""
