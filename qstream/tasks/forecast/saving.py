"""What a checkpoint holds of a stream: each track by name, so that others may come and go."""

from collections.abc import Mapping
from typing import Any

from qstream.tasks.forecast.intervals import first_factor
from qstream.tasks.forecast.means import SLOTS
from qstream.tasks.forecast.measure import PEAK, VANE
from qstream.tasks.forecast.predictors import adaptive, regression
from qstream.tasks.forecast.state import ForecastState
from qstream.tasks.forecast.track import Track, TrackModel
from qstream.toolkit import Array, StateMismatchError, named


def describe(track: Track) -> str:
    """What a track's state means. A mixture's holds all of its anchored filter's."""
    model = TrackModel.ANCHORED if track.model == TrackModel.MIXTURE else track.model
    words = model.name.lower().replace("_", " ")
    if built := track.filter:
        return f"{words}, {built.model.name}, {built.inputs // built.targets} taps"
    return words


def save(state: ForecastState, tracks: tuple[Track, ...]) -> dict[str, Array]:
    """Records are left whole, since to save each field alone takes twice as long."""
    saved = _shared(state)
    saved["windows"] = state.windows[..., : SLOTS + state.sensors["window"].max()]
    for k, track in enumerate(tracks):
        saved |= {f"{track.name}.{name}": values for name, values in _own(state, k, track).items()}
        if track.filter:
            saved |= adaptive.live(state.filters, k, track.filter).save(f"{track.name}.filter.")
    return saved


def load(
    state: ForecastState,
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
        track, live = tracks[k], _own(state, k, tracks[k])
        if track.model == TrackModel.REGRESSION:  # Its neighbours may have changed.
            sized = {name: live.pop(name) for name in regression.State._fields[1:]}
            fits = {name: saved[f"{track.name}.{name}"] for name in sized}
            own = regression.State(live["record"], **sized)
            regression.carry_over(own, fits, was["inputs"], now["inputs"])
        for name, values in live.items():
            named.fill(values, saved, f"{track.name}.{name}")
        if track.filter:
            adaptive.live(state.filters, k, track.filter).load(saved, f"{track.name}.filter.")
        before, after = (first_factor(m["coverage"], track.series == PEAK) for m in (was, now))
        state.tracks["errors"]["factor"][k] *= after / before


def _shared(state: ForecastState) -> dict[str, Array]:
    """The live arrays that belong to no track."""
    return {"position": state.position, "sensors": state.sensors, "screens": state.screens}


def _own(state: ForecastState, k: int, track: Track) -> dict[str, Array]:
    """The live arrays of a track and its predictor."""
    past = state.past[:, track.slots, : track.size]
    pending = state.pending[:, track.slots, : track.outputs]
    arrays = {"track": state.tracks[k], "past.sample": past["sample"]}
    arrays |= {"past.verdict": past["verdict"], "pending.forecast": pending["forecast"]}
    arrays["pending.above"] = pending["above"]
    # A horizon may be hours of samples, so fields that the track never reads are left out.
    if track.model == TrackModel.MIXTURE and track.filter:
        arrays["past.fitted"] = past["fitted"]
    if state.histograms.size:
        arrays |= {"histogram": state.histograms[k], "pending.scale": pending["scale"]}
        arrays["pending.below"] = pending["below"]
    if track.model != TrackModel.PERSISTENCE:
        predictor = state.predictors[track.model]._asdict()
        arrays |= {name: values[track.place] for name, values in predictor.items()}
    return arrays
