"""Impressions and decisions joined with the events that followed them."""
