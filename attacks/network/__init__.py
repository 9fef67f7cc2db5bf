"""What a module is, found by running it; and running it with softer gates."""
