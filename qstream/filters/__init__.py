"""Adaptive filters: arrays in, arrays out."""

from qstream.filters.apa import APA
from qstream.filters.calculus import quaternion_gradient, quaternion_product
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
from qstream.filters.filter import Filter, Result
from qstream.filters.lms import LMS, NLMS
from qstream.filters.networks import IncAAPA, IncAPA, NonCooperativeAAPA, RealIncAPA
from qstream.filters.rls import RLS

__all__ = [
    "APA",
    "AQLMS",
    "CAPA",
    "CLMS",
    "CNLMS",
    "CRLS",
    "LMS",
    "NLMS",
    "QAPA",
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
    "NonCooperativeAAPA",
    "RealIncAPA",
    "Result",
    "quaternion_gradient",
    "quaternion_product",
]
