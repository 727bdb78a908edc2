"""Turns what earlier releases stored into today's form. A reader of an old format never changes."""
