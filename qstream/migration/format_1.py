"""Reads format 1, which held a stream's state as it lay in memory, as a snapshot of format 2.

Both formats are fixed, so the numbers and names here are written out and must not change.
"""

import importlib
import math
from typing import Any

import msgpack
import numpy as np
from numpy.lib.format import descr_to_dtype

from qstream.core.arrays import Array
from qstream.core.batch import run_number

# Format 1 does not name a stage's task, but each had an array that no other had.
_TASKS = {"screens": "forecast", "raw": "frequency", "channels": "beamform", "watch": "identify"}
_INPUTS = {"forecast": "wind", "frequency": "voltage", "beamform": "x", "identify": "x"}
_DROP_REASONS = ("repeat", "late", "misaligned", "field", "shape", "rate", "size")
_RESTART = 2**40
_MISSED = 1
"""Format 2's hash of a sample that never arrived."""
_UNKNOWN = -1
_KNOWN, _NO_SAMPLES, _SILENT, _UNUSABLE = 0, 1, 3, 4


def read(body: bytes | memoryview) -> dict[str, Any]:
    """What follows a checkpoint's header: a stream's snapshot, or a part of a cluster's store."""
    content = unpack(body)
    if "key" in content:
        return _snapshot(content)
    return content | {
        name: _snapshot(content[name]) for name in ("group", "parked") if name in content
    }


def unpack(body: bytes | memoryview) -> dict[str, Any]:
    """Its plain values and arrays, as they were."""
    content: dict[str, Any] = msgpack.unpackb(body, ext_hook=_unpack_array)
    return content


def _unpack_array(_code: int, data: bytes) -> Array:
    description, shape, raw = msgpack.unpackb(data, use_list=False)
    fields: Any = description if isinstance(description, str) else list(description)
    return np.frombuffer(raw, descr_to_dtype(fields)).reshape(shape).copy()


def _snapshot(old: dict[str, Any]) -> dict[str, Any]:
    accounts, orders = old["accounts"], old["orders"]
    streams = old["settings"].get("ring") or old["key"][1:]
    errors = old["faulted"][: len(streams)]
    members = {
        stream: _order(order, account) | {"counters": _counters(account, int(failed))}
        for stream, order, account, failed in zip(streams, orders, accounts, errors, strict=True)
    }
    # A late frame took the task back to its position, and the next would have begun a new run.
    went_back = not old["ring"] and orders[0]["resume"] > (orders[0]["next_seq"] or 0)
    return {
        "key": old["key"],
        "members": members,
        "nodes": _nodes(old["tally"], old["faulted"] - errors),
        "gap": _RESTART if went_back else old["gap"],
        "learned": old["task"] and _learned(old["settings"], tuple(old["layout"]), old["task"]),
        "alarms": {
            name: _alarm(alarm, max(account["interval"] for account in accounts))
            for name, alarm in old["alarms"].items()
        },
        "queue": old["ring"] and _ring(old["ring"], accounts),
    }


def _learned(
    settings: dict[str, Any], layout: tuple[Any, ...], arrays: dict[str, Array]
) -> dict[str, Any]:
    (task,) = (task for name, task in _TASKS.items() if name in arrays)
    module = importlib.import_module(f"{__package__}.{task}")
    meaning, state = module.migrate(settings, layout, arrays)
    fields = [settings.get("input", _INPUTS[task])]
    return {"task": task, "fields": fields, "meaning": meaning, "state": state}


def _order(order: dict[str, Any], account: dict[str, Any]) -> dict[str, Any]:
    """Both formats hash a sample alike."""
    head = max(-1 if order["next_seq"] is None else order["next_seq"], order["resume"])
    hashes, (first, end) = order["marks"], order["gap"]
    hashes[np.arange(max(first, head - len(hashes)), min(end, head)) % len(hashes)] = _MISSED
    fields = {name: order[name] for name in ("steps", "interval", "jitter")} | {
        "next_seq": head,
        "run": run_number(order["run"]),
        "last_time": math.nan if order["last_time"] is None else order["last_time"],
        "hold_off": order["distrust"],
        "advanced": account["last_seen"],
    }
    return {"order": fields, "hashes": hashes}


def _counters(account: dict[str, Any], errors: int) -> dict[str, Any]:
    kept = ("received", "queued", "lost", "passed_over", "last_seen", "interval")
    counters = {name: account[name] for name in kept} | {"dropped_error": errors}
    for reason, count in account["dropped"].items():
        name = f"dropped_{reason if reason in _DROP_REASONS else 'field'}"
        counters[name] = counters.get(name, 0) + count
    return counters | {f"events_{event}": count for event, count in account["events"].items()}


def _nodes(tally: Array, uncounted: Array) -> dict[str, Array]:
    nodes = {name: tally[name] for name in tally.dtype.names or ()}
    given = nodes.pop("used") + nodes["missing"] + nodes["spike"] + nodes["stuck"] + uncounted
    return nodes | {"given": given}


def _alarm(alarm: dict[str, Any], arrivals: float) -> dict[str, Any]:
    """`arrivals` is the usual time between the stream's frames."""
    settings, memory = alarm["settings"], alarm["state"]["memory"].tolist()
    crossed, last_usable, last_row, interval, heard, pause, state, latch, events = memory
    blind = 0.0 if math.isnan(last_usable) else max(last_row - last_usable, 0.0)
    heard, held = 0.0 if math.isnan(heard) else heard, last_row - crossed
    pause = min(pause, arrivals)  # A logger's uploads, but not an outage.
    reason = _UNUSABLE if blind else _SILENT if events else _NO_SAMPLES
    return {
        "watches": [settings["field"], settings.get("component"), 1.0 - 2 * ("below" in settings)],
        "state": int(state),
        "reason": reason if state == _UNKNOWN else _KNOWN,
        "events": int(events),
        "latch": int(latch),
        "blind": blind,
        "last_time": last_row,
        "interval": max(min(interval, arrivals), pause),
        "held": held,
        "crossed": 0.0 if math.isnan(held) else heard - held,
        "by_field": 1,
        **dict.fromkeys(("heard", "last_arrival", "upload_began"), heard),
        **dict.fromkeys(("pause", "covered", "covered_before"), pause),
    }


def _ring(ring: dict[str, Any], accounts: list[dict[str, Any]]) -> dict[str, Any]:
    nodes = [
        {
            "offset": node["offset"],
            "heard": account["last_seen"],
            **dict(zip(("end", "steady_end"), node["ends"], strict=True)),
            **dict(zip(("awaited", "behind"), node["standing"], strict=True)),
            "waiting": [_waiting(*each) for each in node["waiting"]],
        }
        for node, account in zip(ring["nodes"], accounts, strict=True)
    ]
    place = dict(zip(("cursor", "gap", "leaders", "advanced"), ring["place"], strict=True))
    return place | {"clock": ring["clock"], "nodes": nodes}


def _waiting(position: int, frame: dict[str, Any], arrival: float) -> dict[str, Any]:
    rows, dt = len(next(iter(frame["fields"].values()))), frame["dt"] or 0.0
    segment = {
        "count": rows,
        "seq": frame["seq"],
        "stamps": 2 if isinstance(frame["t"], np.ndarray) else 1,
        "arrival": arrival,
        "dt": dt,
        "pace": dt,
        "span": rows * dt,
    }
    kept = {name: frame[name] for name in ("stream", "fields", "seq", "t", "dt", "run")}
    return {"position": position, "frame": kept, "segment": segment}
