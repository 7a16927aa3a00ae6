"""Kernel blocks and products K·v, on vector instructions and threads."""
