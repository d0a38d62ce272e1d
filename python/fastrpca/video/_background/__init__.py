"""The steps of `separate`."""
