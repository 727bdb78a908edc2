"""The tasks for sensor arrays, `beamform` and `direction`, and what they share."""
