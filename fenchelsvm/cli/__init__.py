"""The command line. `--help` must stay quick, so each command imports on first use."""

from fenchelsvm.cli.app import main

__all__ = ["main"]
