"""`[node]`: one node of an incremental ring, as a process. Only the weights cross the network."""
