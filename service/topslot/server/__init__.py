"""The running service: processes, transport, and everything that works beside the request path."""
