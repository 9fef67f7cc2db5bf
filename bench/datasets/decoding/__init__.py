"""From one file to a picture, or to the cause for which it cannot be read."""
