"""How good a model is: on a labelled log, against other methods, and had it been serving."""
