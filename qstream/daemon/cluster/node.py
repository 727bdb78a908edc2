from qstream.daemon.node.engine import RingNode as Node

__all__ = ["Node"]
