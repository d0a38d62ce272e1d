"""The steps of `segment`."""
