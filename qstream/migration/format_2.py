"""Reads format 2 as format 3, in which a stream's clock has all that concerns its timing."""

from typing import Any

from qstream.migration import forecast_2

_RENAMED = {"pace": "dt_estimate", "measured": "dt_settled", "trouble": "flags"}
_RENAMED_IN_ALARMS = {
    "heard": "received_at",
    "newest_heard": "newest_received_at",
    "bypass_heard": "bypass_received_at",
    "blind": "evidence_age",
}
_UPLOADS = ("upload_began", "pause", "covered", "covered_before")


def upgrade(content: dict[str, Any]) -> dict[str, Any]:
    """A stream's snapshot, or a part of a cluster's store. It is changed in place."""
    for snapshot in (content, content.get("group"), content.get("parked")):
        if snapshot and "key" in snapshot:
            _upgrade(snapshot)
    return content


def _upgrade(snapshot: dict[str, Any]) -> None:
    if (learned := snapshot.get("learned")) and learned["task"] == "forecast":
        learned["state"] = forecast_2.migrate(learned["meaning"], learned["state"])
    alarms = snapshot.get("alarms", {}).values()
    uploads = {name: each[name] for each in alarms for name in _UPLOADS if name in each}
    for alarm in alarms:
        for old in _RENAMED_IN_ALARMS.keys() & alarm.keys():
            alarm[_RENAMED_IN_ALARMS[old]] = alarm.pop(old)
    for member in snapshot.get("members", {}).values():
        member["order"] = _renamed(member["order"]) | uploads
    queue, unrated = snapshot.get("queue") or {}, snapshot.get("unrated") or {}
    of_ring = (each for node in queue.get("nodes", ()) for each in node["waiting"])
    for waiting in (*queue.get("frames", ()), *unrated.get("frames", ()), *of_ring):
        waiting["segment"] = _renamed(waiting["segment"])


def _renamed(record: dict[str, Any]) -> dict[str, Any]:
    return {_RENAMED.get(name, name): value for name, value in record.items()}
