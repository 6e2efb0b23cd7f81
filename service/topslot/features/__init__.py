"""The one encoder: columns of raw values in, the graph's input arrays out."""
