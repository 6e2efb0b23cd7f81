"""The PyTorch networks. What `Servable` wraps is what the service runs."""
