"""Each rule on complex (C) and quaternion (Q) numbers, and widely linear (WL)."""

from qstream.filters import models
from qstream.filters.apa import APA
from qstream.filters.lms import LMS, NLMS
from qstream.filters.rls import RLS


class CLMS(LMS):
    """Complex LMS."""

    model = models.COMPLEX


class CNLMS(NLMS):
    """Complex normalised LMS."""

    model = models.COMPLEX


class CAPA(APA):
    """Complex affine projection."""

    model = models.COMPLEX


class CRLS(RLS):
    """Complex RLS."""

    model = models.COMPLEX


class WLCLMS(LMS):
    """Complex LMS on x and x*."""

    model = models.WIDE_COMPLEX


class WLCNLMS(NLMS):
    """Complex normalised LMS on x and x*."""

    model = models.WIDE_COMPLEX


class WLCAPA(APA):
    """Complex affine projection on x and x*."""

    model = models.WIDE_COMPLEX


class WLCRLS(RLS):
    """Complex RLS on x and x*."""

    model = models.WIDE_COMPLEX


class QLMS(LMS):
    """Quaternion LMS."""

    model = models.QUATERNION


class QNLMS(NLMS):
    """Quaternion normalised LMS."""

    model = models.QUATERNION


class QAPA(APA):
    """Quaternion affine projection."""

    model = models.QUATERNION


class QRLS(RLS):
    """Quaternion RLS."""

    model = models.QUATERNION


class WLQLMS(LMS):
    """Quaternion LMS on x and its three involutions."""

    model = models.WIDE_QUATERNION


class WLQNLMS(NLMS):
    """Quaternion normalised LMS on x and its three involutions."""

    model = models.WIDE_QUATERNION


class WLQAPA(APA):
    """Quaternion affine projection on x and its three involutions."""

    model = models.WIDE_QUATERNION


class WLQRLS(RLS):
    """Quaternion RLS on x and its three involutions."""

    model = models.WIDE_QUATERNION


class AQLMS(LMS):
    """Augmented QLMS, on x and x*. On pure quaternions it is QLMS with twice the step."""

    model = models.AUGMENTED_QUATERNION
