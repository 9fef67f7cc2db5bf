"""Auditing a checkpoint that we did not train; see docs/audit.md."""
