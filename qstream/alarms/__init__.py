"""Alarms as their readers see them: typed states, the table that holds them, and groups."""
