"""Matching candidates to the training set and judging them."""
