"""A small process that tells people and runs commands, and outlives the daemon to say so.

It imports neither NumPy nor pydantic. Only `settings` is the daemon's side.
"""
