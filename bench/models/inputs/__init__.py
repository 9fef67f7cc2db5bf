"""How a network is fed pixels, and which of its outputs holds the logits."""
