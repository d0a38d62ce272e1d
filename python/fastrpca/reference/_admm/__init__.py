"""The ADMM methods, one per module."""
