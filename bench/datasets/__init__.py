"""Datasets: their interface, the built-in ones, reading users' files, and splitting."""

from bench.datasets import builtin as _builtin  # noqa: F401  (registers the built-in datasets)
from bench.datasets import photographs as _photographs  # noqa: F401
