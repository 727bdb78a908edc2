"""The two ends of a daemon, for Python programs: a publisher of samples, a reader of results."""

import dataclasses
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType
from typing import Self

import numpy as np
import zmq
from numpy.typing import ArrayLike

from qstream.core.arrays import Floats
from qstream.core.errors import InputError
from qstream.core.frame import Frame
from qstream.core.settings import Limits, compile_patterns
from qstream.net import keys
from qstream.net.addresses import check_address
from qstream.net.zeromq import Socket, keep_alive, read_parts, write_parts

_RESULT_LIMITS = Limits(message_bytes=2**31, name_bytes=2**16)


class _Client:
    """A connection to whichever of two kinds of socket answers at an address."""

    _kinds: tuple[int, int]

    def __init__(
        self,
        address: str,
        *,
        timeout: float | None = 30.0,
        secret_key: str | Path | None = None,
        server_key: str | Path | None = None,
    ) -> None:
        check_address(address)
        if (secret_key is None) != (server_key is None):
            raise InputError("CURVE takes both a secret key and the server's key")
        self._context: zmq.Context[Socket] = zmq.Context()
        with ExitStack() as failure:
            failure.callback(self._context.destroy, linger=0)
            poller, candidates = zmq.Poller(), {}
            for kind in self._kinds:
                socket = self._context.socket(kind)
                socket.ipv6 = "[" in address
                keep_alive(socket)
                if secret_key and server_key:
                    keys.secure(socket, Path(secret_key), Path(server_key))
                if kind == zmq.SUB:
                    socket.subscribe(b"")
                monitor = socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED)
                poller.register(monitor, zmq.POLLIN)
                candidates[monitor] = socket
                socket.connect(address)
            answers = poller.poll(None if timeout is None else round(1000 * timeout))
            if not answers:
                raise TimeoutError(
                    f"nothing answered at {address} in {timeout:g} s: is the daemon running, "
                    "with this address and these keys?"
                )
            self._socket = candidates[answers[0][0]]
            for monitor, socket in candidates.items():
                socket.disable_monitor()
                monitor.close(linger=0)
                if socket is not self._socket:
                    socket.close(linger=0)
            if self._socket.type == zmq.XPUB:
                # Until the subscription arrives, and when its queue is full, PUB would discard.
                self._socket.xpub_nodrop = True
                self._socket.recv()
            failure.pop_all()

    def close(self) -> None:
        """Disconnect, once all that was sent has left."""
        self._socket.close()
        self._context.term()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        if kind is not None:
            self._socket.linger = 500  # An interrupted program must not wait on a dead daemon.
        self.close()


class Publisher(_Client):
    """Sends samples to a daemon's SUB or PULL source, and waits rather than lose any.

    It connects within `timeout` seconds. The keys are files made by `qstream keygen`.
    """

    _kinds = (zmq.XPUB, zmq.PUSH)

    def __init__(
        self,
        address: str,
        *,
        timeout: float | None = 30.0,
        secret_key: str | Path | None = None,
        server_key: str | Path | None = None,
    ) -> None:
        super().__init__(address, timeout=timeout, secret_key=secret_key, server_key=server_key)
        self.run = secrets.token_hex(6)
        self._next_seq: dict[str, int] = {}

    def send(
        self,
        stream: str,
        fields: Mapping[str, ArrayLike],
        *,
        t: float | Floats | None = None,
        dt: float | None = None,
        truth: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        """Send a stream's next samples.

        A number or a flat list is one sample. An array or a nested list has time on its first axis.
        `truth` has a simulation's true weights, such as `h` and `g`, for the stage's MSD.
        """
        if not isinstance(truth, Mapping | None):
            raise InputError('truth must name its arrays, as in truth={"h": weights}')
        blocks = {name: _as_block(name, value) for name, value in fields.items()}
        if len(lengths := set(map(len, blocks.values()))) != 1:
            raise InputError(f"expected fields of one length, got {sorted(lengths)}")
        known = {name: _as_numbers(f"truth {name!r}", each) for name, each in (truth or {}).items()}
        self.send_frame(Frame(stream, blocks, t=t, dt=dt, truth=known or None))

    def send_frame(self, frame: Frame) -> None:
        """Send a frame, as part of this publisher's run. Without a `seq`, it follows the last."""
        seq = self._next_seq.get(frame.stream, 0) if frame.seq is None else frame.seq
        run = self.run if frame.run is None else f"{self.run}/{frame.run}"
        self._socket.send_multipart(write_parts(dataclasses.replace(frame, seq=seq, run=run)))
        self._next_seq[frame.stream] = seq + len(frame)


def _as_numbers(what: str, value: ArrayLike) -> Floats:
    numbers = np.asarray(value)
    if numbers.dtype.kind not in "fciub":
        raise InputError(f"the {what} must hold numbers, got {numbers.dtype}")
    return numbers


def _as_block(name: str, value: ArrayLike) -> Floats:
    block = _as_numbers(f"field {name!r}", value)
    one_sample = block.ndim == 0 or (block.ndim == 1 and isinstance(value, list | tuple))
    return block[np.newaxis] if one_sample else block


class Subscriber(_Client):
    """Reads results from a daemon's PUB or PUSH sink. Iterate over it, or call `receive`."""

    _kinds = (zmq.SUB, zmq.PULL)

    def receive(self, streams: str = "*", timeout: float | None = None) -> Frame:
        """The next frame whose name matches `streams`, or a `TimeoutError`."""
        wanted = compile_patterns((streams,)).fullmatch
        deadline = None if timeout is None else time.monotonic() + timeout
        while self._socket.poll(_milliseconds_until(deadline)):
            frame = read_parts(self._socket.recv_multipart(), _RESULT_LIMITS, widen=False)
            if wanted(frame.stream):
                return frame
        raise TimeoutError(f"no result on {streams!r} in {timeout:g} s")

    def __iter__(self) -> Iterator[Frame]:
        while True:
            yield self.receive()

    def close(self) -> None:
        self._socket.linger = 0
        super().close()


def _milliseconds_until(deadline: float | None) -> int | None:
    return None if deadline is None else max(round(1000 * (deadline - time.monotonic())), 0)


def pace(frames: Iterable[Frame], speed: float = 1.0) -> Iterator[Frame]:
    """Give each frame when its last sample is due, going by the frames' own times.

    Every deadline counts from the start, so a delay is made up and never accumulates.
    """
    start: tuple[float, float] | None = None
    for frame in frames:
        times = frame.times()
        if len(times) and np.isfinite(times[-1]):
            began, first = start = start or (time.monotonic(), float(times[0]))
            time.sleep(max(began + (times[-1] - first) / speed - time.monotonic(), 0.0))
        yield frame
