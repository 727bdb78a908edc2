"""WAV: one file with every channel, or one file for each. Full scale is 1."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import soundfile

from qstream.decode.mapping.header import Log, numbered_columns
from qstream.decode.options import Options
from qstream.decode.roles.names import Heading
from qstream.recordings.archive import File
from qstream.recordings.table import BLOCK_BYTES, Block, Table


class Wav(Table):
    kind = "array"
    numbered = True

    def __init__(self, file: File, options: Options, beside: Sequence[File] = ()) -> None:
        self.file, self._files = file, [file, *beside]
        with self._open() as sounds:
            rates = sorted({sound.samplerate for sound in sounds})
            counts = [sound.channels for sound in sounds]
        if len(rates) > 1 or (beside and max(counts) > 1):
            raise ValueError(
                "several WAV files are read side by side, so each needs one channel, and all one "
                "rate; read them separately"
            )
        self._dt = 1 / rates[0]
        self.columns = numbered_columns(sum(counts))
        if beside:
            self.columns = [Heading(each.name.stem) for each in self._files]
        self.remarks = ("full scale is 1", *["each file is a channel"] * bool(beside))

    @contextmanager
    def _open(self) -> Iterator[list[soundfile.SoundFile]]:
        with ExitStack() as stack:
            sounds = []
            for file in self._files:
                with file.blamed():
                    stream = stack.enter_context(file.open())
                    sounds.append(stack.enter_context(soundfile.SoundFile(stream)))
            yield sounds

    def read(self, wanted: Sequence[int], log: Log) -> Iterator[Block]:
        with self._open() as sounds:
            size, done = max(1, BLOCK_BYTES // (8 * len(self.columns))), 0
            while True:
                channels = [c for sound in sounds for c in sound.read(size, always_2d=True).T]
                if (count := min(map(len, channels))) == 0:
                    break
                yield Block({at: channels[at][:count] for at in wanted}, done * self._dt, self._dt)
                done += count
            if len(sounds) > 1:
                extra = max(sound.frames for sound in sounds) - done
                log.drop("cut_line", "samples past the shortest file, skipped", self.file, extra)
