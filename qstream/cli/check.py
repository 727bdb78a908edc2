from qstream.cli.options import ConfigFile


def check(path: ConfigFile) -> None:
    """Build all that `run` would, short of the network, and say what would run."""
    from qstream.config import load
    from qstream.daemon.service import check_startable

    config = load(path)
    check_startable(config)
    for line in config.describe():
        print(line)
