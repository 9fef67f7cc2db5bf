"""One solver for each kind of leak. `attacks.routes` says which runs on which model."""
