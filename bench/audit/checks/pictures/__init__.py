"""Whether attacks rebuild training images, or their embeddings, from the weights."""
