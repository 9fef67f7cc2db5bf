"""A score for each file that says how much it looks like one that the model was trained on."""
