"""The lasting record of results: each minute's extremes and means, alarms' states, and events."""
