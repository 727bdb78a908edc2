"""Writes what 0.2.0 saved of a beam on microphones. Run it as a script, with that release first on
PYTHONPATH."""

import json
from pathlib import Path

import numpy as np

FILE = Path(__file__).with_name("microphones_0_2.npz")
KEYS, RATE, ANGLES = {"look": 40, "spacing": 0.05}, 16_000, [40, -40]


def main():
    from qstream import Pipeline
    from qstream.stages.beamform import Beamform, report

    random, f = np.random.default_rng(0), np.fft.rfftfreq(RATE, 1 / RATE)
    lags = np.arange(3) * 0.05 * np.sin(np.radians(-40)) / 343
    spectrum = np.fft.rfft(random.standard_normal(RATE))
    x = np.fft.irfft(spectrum[:, None] * np.exp(-2j * np.pi * np.outer(f, lags)), axis=0)
    task = Beamform(**KEYS)
    pipeline = Pipeline({"beam": task})
    pipeline.run({"x": x + 0.03 * random.standard_normal(x.shape)}, dt=1 / RATE)
    stream = pipeline.stream("beam")
    meaning, pattern = json.dumps(task.meaning(stream.layout)), report.pattern(task, stream, ANGLES)
    np.savez_compressed(FILE, meaning=meaning, pattern=pattern, **task.save(stream))


if __name__ == "__main__":
    main()
