"""Each stream's clock: its rate, its gaps and repeats, and its arrivals. Nothing else keeps one."""
