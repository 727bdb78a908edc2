"""Adaptive filters: arrays in, arrays out."""

from qstream.filters.algebra import add_product, product
from qstream.filters.apa import APA
from qstream.filters.calculus import quaternion_gradient, quaternion_product
from qstream.filters.driver import Result
from qstream.filters.ensemble import LearningCurve, learning_curve
from qstream.filters.family import (
    AQLMS,
    CAPA,
    CLMS,
    CNLMS,
    CRLS,
    QAPA,
    QLMS,
    QNLMS,
    QRLS,
    WLCAPA,
    WLCLMS,
    WLCNLMS,
    WLCRLS,
    WLQAPA,
    WLQLMS,
    WLQNLMS,
    WLQRLS,
)
from qstream.filters.filter import Filter
from qstream.filters.gngd import GNGD, QGNGD
from qstream.filters.lms import LMS, NLMS
from qstream.filters.networks import IncAAPA, IncAPA, NonCooperativeAAPA, RealIncAPA
from qstream.filters.rls import RLS
from qstream.filters.sign import QSignLMS, SignLMS

__all__ = [
    "APA",
    "AQLMS",
    "CAPA",
    "CLMS",
    "CNLMS",
    "CRLS",
    "GNGD",
    "LMS",
    "NLMS",
    "QAPA",
    "QGNGD",
    "QLMS",
    "QNLMS",
    "QRLS",
    "RLS",
    "WLCAPA",
    "WLCLMS",
    "WLCNLMS",
    "WLCRLS",
    "WLQAPA",
    "WLQLMS",
    "WLQNLMS",
    "WLQRLS",
    "Filter",
    "IncAAPA",
    "IncAPA",
    "LearningCurve",
    "NonCooperativeAAPA",
    "QSignLMS",
    "RealIncAPA",
    "Result",
    "SignLMS",
    "add_product",
    "learning_curve",
    "product",
    "quaternion_gradient",
    "quaternion_product",
]
