"""A user's model: from its files to a module that takes pixels in [0, 1] and gives logits.

`loading.load_model` is the way in. Code that is stored in a model's files never runs.
"""
