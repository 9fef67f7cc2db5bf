"""Solvers for a dense layer that reads features, so that its row space holds the images' features.

attack.py       `span`, the registered attack
span.py         a search for images whose features lie in the row space
drifting.py     the same with a known start, for features that moved during training
embeddings.py   a head on a backbone: rebuild the embeddings (fit_vectors.py), then invert them
invert.py       from features back to images
"""
