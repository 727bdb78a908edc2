"""`[cluster]`: workers that share partitions of the streams over NATS.

A partition's results are a function of its log alone, times included. So whoever takes it over
computes the same results, and need only learn which of them are stored already.
"""
