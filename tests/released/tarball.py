"""The archives beside this file. They hold names and bytes, and no owners or times."""

import functools
import io
import tarfile
from pathlib import Path


def _path(name):
    return Path(__file__).with_name(f"{name}.tar.xz")


def write(name, root):
    with tarfile.open(_path(name), "w:xz", preset=9) as archive:
        for path in sorted(filter(Path.is_file, root.rglob("*"))):
            member = tarfile.TarInfo(str(path.relative_to(root)))
            member.size = path.stat().st_size
            archive.addfile(member, io.BytesIO(path.read_bytes()))


@functools.cache
def read(name):
    with tarfile.open(_path(name)) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def unpack(name, inner, folder):
    """Copy all that is under `inner` into `folder`."""
    for path, data in read(name).items():
        if Path(path).is_relative_to(inner):
            target = folder / Path(path).relative_to(inner)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(data)
