"""A daemon's web server alone, on a status that a test makes."""

from qstream.config import StateSettings
from qstream.daemon.archiver import Archiver
from qstream.daemon.web.server import serving


def served(settings, status):
    return serving(settings, status, Archiver(StateSettings(enabled=False), status))
