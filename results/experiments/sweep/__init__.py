"""A sweep of random victims: models as people train them, in plain PyTorch, and their audits."""
