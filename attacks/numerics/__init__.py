"""Linear algebra and descent that know nothing of networks or images."""
