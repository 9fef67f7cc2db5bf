"""The scripts that make the tables in results/published. Run each with `python -m`."""
