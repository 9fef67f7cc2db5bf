"""What images are like in general."""
