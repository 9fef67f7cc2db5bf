"""A user's files as their model was trained on them, and how well it fits their labels.

`bench.datasets` decodes the files. What is decided by running the model is here.
"""
