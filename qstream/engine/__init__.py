"""Frames and the time in, frames out: plain synchronous code with no I/O and no clock."""
