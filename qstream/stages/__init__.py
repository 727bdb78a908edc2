"""The built-in tasks, and the interface that they share with a user's own."""

# Named by path, so that a process loads only the tasks that it runs.
TASKS = {
    "forecast": "qstream.stages.forecast:Forecast",
    "beamform": "qstream.stages.beamform:Beamform",
    "identify": "qstream.stages.identify:Identify",
    "frequency": "qstream.stages.frequency:Frequency",
    "direction": "qstream.stages.direction:Direction",
}
