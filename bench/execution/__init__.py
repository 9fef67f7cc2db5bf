"""Running jobs where they cannot harm the run: in a sandbox process, here or on a Dask worker."""
