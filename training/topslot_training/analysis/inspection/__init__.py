"""`topslot inspect`: what a log holds, what is wrong with it, and a config for it."""
