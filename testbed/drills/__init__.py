"""Runs of a live daemon or cluster through faults. Each is a script, and short in the tests."""
