"""Typed wrappers of the extension module `_native`, which nothing else imports, and results."""
