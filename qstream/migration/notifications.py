"""What a `notify` sink of 0.2.0 kept: a list of messages, and one memory for all its URLs."""

from typing import Any

_STATES = {"raised": 1, "cleared": 0, "unknown": -1}


def is_old(content: dict[str, Any]) -> bool:
    return "waiting" in content


def migrate(content: dict[str, Any], destination: str) -> dict[str, dict[str, Any]]:
    """The fields of each record that one destination has today."""
    records = {}
    for number, (message, delivered) in enumerate(content["waiting"]):
        if destination not in delivered:
            records[f"(waiting) {number}"] = _message(*message) | {"untold": 1, "is_last": True}
    for topic, alarm in content["alarms"].items():
        latest = _message(*alarm["latest"])
        records[topic] = latest | {
            "state": _STATES[latest["status"]],
            "told": _STATES[alarm["told"]],
            "untold": int(bool(alarm["withheld"])),
            "first_untold": float(alarm["since"]),
            "window": float(alarm["since"]),
            "sent": int(alarm["sent"]),
        }
    return records


def _message(status: object, title: object, text: object) -> dict[str, Any]:
    return {"status": str(status), "title": str(title), "text": str(text)}
