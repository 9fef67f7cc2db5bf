"""What a network is made of, its margins and its start; and running it with softer gates."""
