"""A container's first process: it runs a command, passes signals on, and waits for its orphans.

A container ends with its first process, and Docker's own `init` ends with the command. After a
crash of the daemon, that would kill the notifier before it has told anyone.
"""

import ctypes
import os
import signal
import sys
from contextlib import suppress

LONGEST_WAIT = 12
"""In seconds. The notifier ends at most 10 s after the daemon."""
PASSED_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
PR_SET_CHILD_SUBREAPER = 36


def main(command: list[str]) -> None:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # In case this is not process 1.
    signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)
    child = os.posix_spawnp(command[0], command, os.environ, setsigmask=())

    def pass_on(number: int, _: object) -> None:
        with suppress(ProcessLookupError):
            os.kill(child, number)

    for number in PASSED_ON:
        signal.signal(number, pass_on)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, PASSED_ON)

    while (ended := os.wait())[0] != child:
        continue
    code = os.waitstatus_to_exitcode(ended[1])
    status = code if code >= 0 else 128 - code

    signal.signal(signal.SIGALRM, lambda *_: sys.exit(status))
    signal.alarm(LONGEST_WAIT)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    sys.exit(status)


if __name__ == "__main__":
    main(sys.argv[1:])
