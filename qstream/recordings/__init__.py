"""Readers of recorded files. `qstream.recordings.recording` is the way in.

A format's module presents a file as a `Table`. All tables then share one path: `sheet` has the
mapper read its rows, `joining` puts files and rows in order, and `timeline` cuts them into frames.
"""
