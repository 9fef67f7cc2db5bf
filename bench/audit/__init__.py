"""The audit of a user's own model: model and files → start → checks → result → verdict → pages."""
