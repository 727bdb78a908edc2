"""The released commit, taken from git history, for benchmarks to run beside the present code."""

import functools
import io
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

COMMIT = "f0098b4"
CHECKOUT = Path(__file__).parents[1]


@functools.cache
def _unpacked() -> tempfile.TemporaryDirectory[str]:
    command = ["git", "-C", str(CHECKOUT), "archive", COMMIT]
    archive = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    temporary = tempfile.TemporaryDirectory(prefix="qstream-released-")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(temporary.name, filter="data")
    return temporary


def folder() -> Path:
    """A copy of the released commit, which is removed when this process ends."""
    return Path(_unpacked().name)


def python(code: str, root: Path, **variables: str) -> subprocess.Popen[bytes]:
    """Start Python on `code`, with pipes, on the packages in `folder()` or in `CHECKOUT`."""
    environment = os.environ | {"PYTHONPATH": str(root), "OPENBLAS_NUM_THREADS": "1"} | variables
    pipe = subprocess.PIPE
    command = [sys.executable, "-c", code]
    return subprocess.Popen(command, cwd=root, env=environment, stdin=pipe, stdout=pipe)
