from pathlib import Path
from typing import Annotated

import typer


def keygen(
    name: Annotated[Path, typer.Argument(help="Where to write, such as keys/daemon.")],
) -> None:
    """Make a pair of CURVE keys for ZeroMQ."""
    from qstream.net.keys import generate

    public, secret = generate(name)
    print(f"{public}: the public key, to give to the other end")
    print(f"{secret}: the secret key, to keep on this machine")
