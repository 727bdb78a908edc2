"""Sinks that act on alarms: they tell a person, or run a program."""
