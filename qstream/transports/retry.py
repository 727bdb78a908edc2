"""The retry loop: exponential back-off with jitter."""

import asyncio
import logging
import random
import ssl
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")

FIRST_PAUSE, LONGEST_PAUSE = 0.1, 5.0

# OpenSSL's X509_V_ERR codes, from INVALID_CA to CA_CERT_MISSING_KEY_USAGE, of X509_STRICT checks.
_STRICT_CHECKS = range(79, 93)
_STRICT_ADVICE = (
    "From Python 3.13, certificates must follow RFC 5280. Issue the CA's again, with the same key "
    "and subject and `-addext keyUsage=critical,keyCertSign,cRLSign`; see Certificates in "
    "docs/operations.md"
)


async def retry(
    purpose: str,
    attempt: Callable[[], Awaitable[T]],
    errors: tuple[type[Exception], ...] = (OSError,),
    longest: float = LONGEST_PAUSE,
) -> T:
    """Call `attempt` until it returns. Each of `errors` is logged as "can't `purpose`".

    The pause doubles up to `longest` seconds. An attempt that lasted, such as a connection that
    served for a while, makes it short again.
    """
    pause = first = min(FIRST_PAUSE, longest)
    while True:
        began = time.monotonic()
        try:
            return await attempt()
        except* errors as group:
            message, kind = "can't %s, and will try again: %s", {"kind": purpose}
            log.warning(message, purpose, cause_of(group), extra=kind)
        if time.monotonic() - began > 2 * longest:
            pause = first
        await asyncio.sleep(pause * random.uniform(0.5, 1.0))
        pause = min(2 * pause, longest)


def cause_of(error: BaseException) -> str:
    """An error in words, with its cure where that is known."""
    if isinstance(error, BaseExceptionGroup):
        return cause_of(error.exceptions[0])
    if isinstance(error, ssl.SSLCertVerificationError) and error.verify_code in _STRICT_CHECKS:
        return f"{error.verify_message}. {_STRICT_ADVICE}"
    return str(error) or type(error).__name__
