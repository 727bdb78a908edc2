"""What a checkpoint holds of a stream: each track under its name, so that others may come and go.

Of the forecasts that are pending it holds only what can't be rebuilt, about 40 bytes for each
sample of a gust's horizon.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qstream.stages.forecast.intervals import first_factor
from qstream.stages.forecast.means import SLOTS
from qstream.stages.forecast.measure import PEAK, VANE
from qstream.stages.forecast.plan import DELAY_LINE, MEAN, MODELS, REGRESSION, Track
from qstream.stages.forecast.regression import Regression, carry_over
from qstream.stages.forecast.state import State, filter_of
from qstream.toolkit import Array, StateMismatchError, named


def describe(track: Track) -> str:
    """What a track's state means."""
    if track.filter is None:
        return MODELS[track.model]
    return f"{MODELS[track.model]}, {track.filter.model.name}, {track.taps} taps"


def save(state: State, tracks: tuple[Track, ...]) -> dict[str, Array]:
    """Records are left whole, since to save each field alone takes twice as long."""
    saved = _shared(state)
    saved["windows"] = state.windows[..., : SLOTS + state.sensors["window"].max()]
    for k, track in enumerate(tracks):
        prefix = f"{track.name}."
        saved |= _whole(state, k, tracks)
        for name, values in _steady(state, track).items():
            flat = values.ravel()
            changes = np.ones(len(flat), bool)
            np.not_equal(flat[1:], flat[:-1], out=changes[1:])
            saved[f"{name}.changes"], saved[name] = np.packbits(changes), flat[changes]
        if track.filter:
            saved |= filter_of(state, k, track.filter).save(f"{prefix}filter.")
        if track.model == REGRESSION:
            saved |= named.arrays(_regression(state, k, tracks), f"{prefix}regression")
    return saved


def load(
    state: State,
    tracks: tuple[Track, ...],
    saved: Mapping[str, Array],
    was: dict[str, Any],
    now: dict[str, Any],
) -> None:
    """Go on with each track whose meaning `was` what it is `now`. Any other starts afresh."""
    kept = [k for k, track in enumerate(tracks) if was["tracks"].get(track.name) == describe(track)]
    for key in ("input", "nodes", "components", *(() if kept else ["tracks"])):
        if was[key] != now[key]:
            raise StateMismatchError(f"it was learned with {key} {was[key]}, not {now[key]}")
    saved = named.by_field(saved)
    for name, values in _shared(state).items():
        named.fill(values, saved, name)
    if was.get("axes", now["axes"]) != now["axes"] and state.screens["readings"][:, VANE].any():
        raise StateMismatchError("a vane's directions were turned into components on other axes")
    if (size := saved["windows"].shape[-1]) <= state.windows.shape[-1]:
        state.windows[..., :size] = saved["windows"]
    else:
        state.sensors["window"] = 0
    for k in kept:
        track, prefix = tracks[k], f"{tracks[k].name}."
        for name, values in _whole(state, k, tracks).items():
            named.fill(values, saved, name)
        for name, values in _steady(state, track).items():
            changes = np.unpackbits(saved[f"{name}.changes"], count=values.size)
            values[...] = saved[name][changes.cumsum(dtype=int) - 1].reshape(values.shape)
        if track.filter:
            filter_of(state, k, track.filter).load(saved, f"{prefix}filter.")
        if track.model == REGRESSION:
            model, name = _regression(state, k, tracks), f"{prefix}regression"
            carry_over(model, saved, name, was["inputs"], now["inputs"])
        _rebuild(state, k, tracks)
        before, after = (
            first_factor(each["coverage"], track.series == PEAK) for each in (was, now)
        )
        state.tracks["errors"]["factor"][k] *= after / before


def _shared(state: State) -> dict[str, Array]:
    """The live arrays that belong to no track, and are saved as they are."""
    return {"position": state.position, "sensors": state.sensors, "screens": state.screens}


def _pending(state: State, track: Track) -> Array:
    """As (node, slot, component)."""
    return state.pending[:, track.pending].reshape(-1, track.horizon, track.size)


def _whole(state: State, k: int, tracks: tuple[Track, ...]) -> dict[str, Array]:
    """The live arrays of a track that are saved as they are."""
    track, pending = tracks[k], _pending(state, tracks[k])
    issued = pending[..., : track.outputs]
    arrays = {"pending.forecast": issued["forecast"], "pending.above": issued["above"]}
    arrays["pending.sample"] = pending["sample"][..., int(track.series == PEAK) :]
    if track.mixed and track.filter:
        arrays["pending.fitted"] = pending["fitted"]
    if track.model == REGRESSION:
        arrays["pending.below"] = issued["below"]
    if track.model == REGRESSION or (track.series == PEAK and state.histograms.size):
        arrays |= {"pending.scale": issued["scale"], "histogram": state.histograms[k]}
    if track.model in (MEAN, DELAY_LINE):
        arrays["lines"] = state.lines[k, :, : track.size if track.model == MEAN else 2]
    prefixed = {f"{track.name}.{name}": values for name, values in arrays.items()}
    return prefixed | {track.name: state.tracks[k]}


def _steady(state: State, track: Track) -> dict[str, Array]:
    """Those that seldom change from one slot to the next, and are saved as runs."""
    first = _pending(state, track)[..., 0]
    arrays = {f"{track.name}.pending.verdict": first["verdict"]}
    return arrays | (
        {f"{track.name}.pending.peak": first["sample"]} if track.series == PEAK else {}
    )


def _regression(state: State, k: int, tracks: tuple[Track, ...]) -> Regression:
    nodes = len(state.sensors)
    first = nodes * sum(track.model == REGRESSION for track in tracks[:k])
    return Regression(*(values[first : first + nodes] for values in state.regression))


def _rebuild(state: State, k: int, tracks: tuple[Track, ...]) -> None:
    track, pending = tracks[k], _pending(state, tracks[k])
    if track.model != REGRESSION:
        pending["below"] = pending["above"]
    if track.series == PEAK:
        first = sum(other.horizon + 1 for other in tracks[:k] if other.series == PEAK)
        gusts, peaks = pending["sample"][..., 1], state.peaks[:, first : first + track.horizon]
        peaks[:, ::-1] = np.maximum.accumulate(gusts[:, ::-1], axis=1)
        peaks[:, 0] = gusts[:, : state.position[0] % track.horizon + 1].max(axis=1)
