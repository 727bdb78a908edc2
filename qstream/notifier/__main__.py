"""`python -m qstream.notifier DESCRIPTOR`, as a daemon starts it."""

import os
import signal
import sys


def main() -> None:
    # A supervisor signals the whole service. Unlike SIG_IGN, a handler is not inherited.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)

    import asyncio

    from qstream.notifier.process import serve

    asyncio.run(serve(int(sys.argv[1])))
    os._exit(0)  # A thread may still wait for a service.


if __name__ == "__main__":
    main()
