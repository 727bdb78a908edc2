"""`qstream init`: look at a port, a recording or a topic, and write a configuration for it."""

from qstream.cli.init.command import init

__all__ = ["init"]
