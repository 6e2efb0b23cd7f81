"""Files and their cells, as people really save them."""
