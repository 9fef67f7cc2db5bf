"""The initial weights: computing them from the trained ones, and what decay left of them."""
