"""The stages whose checkpoints release 1 wrote, and their inputs. It imports nothing of qstream,
since both that release and this one read it. Never change a case: its checkpoint would not follow.
"""

from typing import NamedTuple

import numpy as np

START = 1_700_000_000.0
SAVED = 3000
"""The samples before each checkpoint."""
FRAME = 100

N = np.arange(SAVED + 600)[:, None]


def noise(seed, columns):
    """Uniform with unit variance, from a hash that is the same on every machine."""
    z = ((N * columns + np.arange(columns)) + seed * 2**32).astype(np.uint64)
    for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        z = (z ^ (z >> np.uint64(31))) * np.uint64(factor)
    return ((z >> np.uint64(40)) / 2**24 - 0.5) * 12**0.5


def complex_noise(seed, columns):
    return noise(seed, columns) + 1j * noise(seed + 100, columns)


def rounded(values):
    """As a converter gives them, so that the last bit of a sine makes no difference."""
    return np.ascontiguousarray(np.round(values * 1024) / 1024)


def wind(site=0, components=3):
    swell = np.sin((N + 5 * site) / [37, 53, 71, 97]) + 0.4 * np.sin(N / [5, 7, 9, 11] + site)
    return rounded(([4, 2, 0, 15] + swell + 0.1 * noise(site, 4))[:, :components])


def faulty_wind():
    values = wind()
    values[500:505], values[700], values[900:1200] = np.nan, 90.0, values[900]
    return values


def storm(start, stop=None):
    values = wind()
    values[:, 0] += rounded(16 * np.clip((N[:, 0] - start) / 200, 0, 1))
    if stop:
        values[:, 0] -= rounded(16 * np.clip((N[:, 0] - stop) / 200, 0, 1))
    return values


def voltage(hertz=50.2, phases=3, meter=0):
    angle = 2 * np.pi * (hertz * N / 1000 - np.arange(phases) / 3) + meter
    return rounded(325 * np.cos(angle) * [1, 0.98, 1.01][:phases] + 0.2 * noise(meter, phases))


def line_array():
    wanted, jammer = complex_noise(1, 1), 3 * complex_noise(2, 1)
    steer = np.exp(1j * np.pi * np.arange(4) * np.sin(np.radians([[10], [-40]])))
    x = wanted * steer[0] + jammer * steer[1] + 0.1 * complex_noise(3, 4)
    return {"x": rounded(x), "d": rounded(wanted[:, 0])}


def microphones():
    wanted, hum = np.sin(N / 3), noise(4, 1)
    x = np.hstack([wanted + 0.8 * np.roll(hum, 1), hum]) + 0.05 * noise(5, 2)
    return {"x": rounded(x), "d": rounded(wanted[:, 0])}


def dipoles():
    wanted = noise(6, 4)
    x = np.stack([wanted, 0.5 * wanted[:, [1, 0, 3, 2]] * [-1, 1, 1, -1]], axis=1)
    return {"x": rounded(x + 0.1 * noise(7, 8).reshape(-1, 2, 4)), "d": rounded(wanted)}


def system(node, real=False):
    source = noise if real else complex_noise
    x = rounded(source(10 + node, 1)[:, 0])
    d = 0.7 * x - 0.3 * np.roll(x, 1) + (0 if real else 0.2j * np.roll(x, 2).conj())
    return {"x": x, "d": rounded(d + 0.02 * source(20 + node, 1)[:, 0])}


def stacked(nodes):
    return {name: np.stack([node[name] for node in nodes], axis=1) for name in nodes[0]}


def regressors(node):
    x, d = system(node).values()
    return {"x": np.stack([np.roll(x, lag) for lag in range(3)], axis=1), "d": d}


class Case(NamedTuple):
    stage: dict
    """Its `[stages.NAME]` table."""
    streams: dict
    """The fields of each stream, for the samples both before the checkpoint and after it."""
    dt: float = 0.25
    following: int = 48
    """The samples after the checkpoint for which results are kept."""
    sends: tuple = ("seq", "t", "dt")
    short: int = 0
    """The samples that the last stream had yet to send, for which the others wait."""
    before: tuple = ()
    """The first sample of each frame before the checkpoint, unless all came once and in order."""

    @property
    def group(self):
        return "ring" if "ring" in self.stage else next(iter(self.streams))

    @property
    def saved_at(self):
        return START + SAVED * self.dt

    def frame(self, stream, start, stop):
        """The keywords of a `Frame`."""
        fields = {name: values[start:stop] for name, values in self.streams[stream].items()}
        place = {"seq": start, "t": START + start * self.dt, "dt": self.dt}
        if "times" in self.sends:
            return {"stream": stream, "fields": fields, "t": START + N[start:stop, 0] * self.dt}
        return {"stream": stream, "fields": fields} | {key: place[key] for key in self.sends}

    def frames_before(self):
        """Each frame before the checkpoint, and the time at which it arrived."""
        for turn, start in enumerate(self.before or range(0, SAVED, FRAME), 1):
            for stream in self.streams:
                stop = min(start + FRAME, self._sent(stream))
                now = min(START + turn * FRAME * self.dt, self.saved_at)
                yield self.frame(stream, start, stop), now

    def frames_after(self):
        """A frame for each stream. They arrive at `saved_at`."""
        stop = SAVED + self.following
        return [self.frame(stream, self._sent(stream), stop) for stream in self.streams]

    def _sent(self, stream):
        return SAVED - self.short * (stream == list(self.streams)[-1])


RULES = ("lms", "nlms", "apa", "rls")
REAL = RULES
COMPLEX = tuple(model + rule for model in ("c", "wlc") for rule in RULES)
QUATERNION = (*(model + rule for model in ("q", "wlq") for rule in RULES), "aqlms")
NETWORKS = ("realincapa", "incapa", "incaapa", "noncooperativeaapa")
RING = ["a", "b", "c"]

WIND = {"a": {"wind": wind()}}
SITES = {name: {"wind": wind(site)} for site, name in enumerate(RING)}
NODES = {name: system(node) for node, name in enumerate(RING)}
ALARMS = {
    "windy": {"field": "upper", "above": 15, "clear": 12},
    "calm": {"field": "forecast", "below": 1, "hold": "5s"},
}
SLOW = {"windy": {"field": "upper", "above": 15, "hold": "60s"}}
FAULTY_ORDER = (0, 100, 100, 300, 200, *range(400, 1500, FRAME), *range(1600, SAVED, FRAME))


def forecast(streams=WIND, case=None, **stage):
    return Case({"task": "forecast", "horizon": 3} | stage, streams, **(case or {}))


def gust(streams=WIND, case=None, **stage):
    return forecast(streams, case, **{"target": "gust", "horizon": "4s"} | stage)


def beamform(fields, case=None, **stage):
    return Case({"task": "beamform"} | stage, {"a": fields}, **(case or {}))


def identify(streams, case=None, **stage):
    return Case({"task": "identify"} | stage, streams, **(case or {}))


def frequency(streams, **stage):
    fields = {name: {"voltage": values} for name, values in streams.items()}
    return Case({"task": "frequency"} | stage, fields, dt=0.001, following=300)


BRIEF = {"following": 8}
CASES = {
    "forecast": forecast(),
    "forecast-speed": forecast({"a": {"wind": wind(components=1)[:, 0]}}),
    "forecast-complex": forecast({"a": {"wind": wind(components=2).view(complex)[:, 0]}}),
    "forecast-four": forecast({"a": {"wind": wind(components=4)}}),
    "forecast-turned": forecast(horizon="2s", north_offset=30, coverage=0.8, screen=False),
    "forecast-times": forecast(case={"sends": ("times",)}),
    "forecast-faults": forecast({"a": {"wind": faulty_wind()}}, {"before": FAULTY_ORDER}),
    "forecast-refused": forecast(input="absent"),
    "forecast-persistence": forecast(filter="persistence"),
    "forecast-mean": forecast(case={"dt": 10.0}, filter="mean"),
    "forecast-ring": forecast(SITES, ring=RING),
    "forecast-ring-waiting": forecast(SITES, {"short": 20}, ring=RING),
    "forecast-stacked": forecast({"a": stacked(list(SITES.values()))}),
    "gust": gust(),
    "gust-slow": gust(case={"dt": 1.0}, horizon="10s"),
    "gust-ring": gust(SITES, ring=RING),
    "gust-persistence": gust(filter="persistence"),
    "gust-mean": gust(case={"dt": 3.0}, horizon="30s", filter="mean"),
    "gust-nlms": gust(filter={"type": "nlms", "taps": 3}),
    "alarm-raised": gust({"a": {"wind": storm(2400)}}, alarms=ALARMS),
    "alarm-cleared": gust({"a": {"wind": storm(1000, 1800)}}, alarms=ALARMS),
    "alarm-holding": gust({"a": {"wind": storm(2700)}}, {"following": 200}, alarms=SLOW),
    "alarm-unknown": gust({"a": {"wind": np.where(N < 2700, storm(2000), np.nan)}}, alarms=ALARMS),
    "beamform": beamform(line_array()),
    "beamform-taps": beamform(line_array(), taps=2, delay=1),
    "beamform-look": beamform(line_array(), look=10, spacing=0.5),
    "beamform-main": beamform(microphones(), main=0),
    "beamform-dipoles": beamform(dipoles()),
    "identify": identify(NODES, ring=RING),
    "identify-waiting": identify(NODES, {"short": 20}, ring=RING),
    "identify-waiting-seq": identify(NODES, {"short": 20, "sends": ("seq",)}, ring=RING),
    "identify-single": identify({"a": system(0)}, weights=True),
    "identify-stacked": identify({"a": stacked(list(NODES.values()))}),
    "identify-regressors": identify({"a": stacked([regressors(0), regressors(1)])}),
    "node": identify({"a": system(0)}, filter={"type": "incaapa", "taps": 4}),
    "frequency": frequency({"a": voltage()}),
    "frequency-single": frequency({"a": voltage(59.9, phases=1)[:, 0]}),
    "frequency-inverted": frequency({"a": voltage() * [1, -1, 1]}, invert="b", window=0.1),
    "frequency-ring": frequency({"a": voltage(), "b": voltage(meter=1)}, ring=["a", "b"]),
}
for name in (*REAL, *COMPLEX, *QUATERNION):
    CASES[f"forecast-{name}"] = forecast(case=BRIEF, filter={"type": name, "taps": 3})
    CASES[f"forecast-anchored-{name}"] = forecast(case=BRIEF, filter=f"anchored-{name}")
    sensors = microphones() if name in REAL else line_array() if name in COMPLEX else dipoles()
    CASES[f"beamform-{name}"] = beamform(sensors, BRIEF, filter=name)
for name in NETWORKS:
    nodes = {key: system(node, name == "realincapa") for node, key in enumerate(RING)}
    CASES[f"forecast-{name}"] = forecast(case=BRIEF, filter=name)
    CASES[f"forecast-ring-{name}"] = forecast(SITES, BRIEF, ring=RING, filter=name)
    CASES[f"identify-{name}"] = identify(nodes, BRIEF, ring=RING, filter=name)

# One partition of a cluster. The stream "idle" falls silent half-way, and is evicted.
CLUSTER = {
    "stages": {
        "gusts": CASES["alarm-raised"].stage | {"streams": ["mast", "idle"]},
        "network": CASES["identify"].stage,
    },
    "limits": {"idle": "60s"},
}
PARTITION = Case({}, {"idle": WIND["a"], "mast": {"wind": storm(2400)}, **NODES}, short=20)
IDLE_AFTER = 1500


def entries_before():
    """The frames in the partition's log, and the times at which they were stored."""
    for frame, now in PARTITION.frames_before():
        if frame["stream"] != "idle" or frame["seq"] < IDLE_AFTER:
            yield frame, now


def entries_after():
    idle = PARTITION.frame("idle", IDLE_AFTER, IDLE_AFTER + PARTITION.following)
    return [(frame, PARTITION.saved_at) for frame in (idle, *PARTITION.frames_after()[1:])]
