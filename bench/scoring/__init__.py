"""Matching candidates to the training set and judging them; docs/scoring.md gives the rule."""
