import signal

from qstream.cli.options import ConfigFile


def run(path: ConfigFile) -> None:
    """Run the daemon. SIGHUP reloads the configuration; SIGTERM saves and stops."""
    # It would be fatal during the imports, so it waits until the daemon has its handler.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    from qstream.daemon.service import run_daemon

    run_daemon(path)
