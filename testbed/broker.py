"""A real MQTT broker on loopback."""

import getpass
import shutil
import socket
import subprocess
from pathlib import Path
from typing import Self

from testbed.live import free_port, wait_until


class Broker:
    """Mosquitto as it is shipped but for `options`, and so with no memory across a restart."""

    def __init__(self, folder: Path, *options: str) -> None:
        self.port, self._file = free_port(), folder / "mosquitto.conf"
        lines = (
            f"listener {self.port} 127.0.0.1",
            "allow_anonymous true",
            f"user {getpass.getuser()}",
            *options,
        )
        self._file.write_text("\n".join(lines))

    def start(self) -> None:
        program = shutil.which("mosquitto") or "/usr/sbin/mosquitto"
        self._process = subprocess.Popen([program, "-c", self._file], stderr=subprocess.DEVNULL)
        wait_until(self._is_listening)

    def _is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
