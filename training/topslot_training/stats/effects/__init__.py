"""The wide model: a regression with a normal prior on every weight, fitted exactly.

Each id, word and pair has an *effect* on the logit, shrunk by how little is known about it. Some fields' effects also
drift over time, and an ad has an effect for its age. The numbers' share is called the *content*.
"""
