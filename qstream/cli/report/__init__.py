"""`qstream report`: what an archive says of a period."""

from qstream.cli.report.command import report

__all__ = ["report"]
