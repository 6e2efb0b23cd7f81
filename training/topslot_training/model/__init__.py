"""The PyTorch networks. They are built from a schema and table sizes, and never see a log.

What `Servable` wraps is what the service runs. Most tensors are [row, ...], where the context's may have one row that
stands for all.
"""
