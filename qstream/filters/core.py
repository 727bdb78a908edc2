"""A filter as compiled code sees it.

Every filter is a real one. A widely linear filter has one real output for each part of a number.
A strictly linear one has a single row of weights, and each sample gives it one equation per part.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from qstream.arrays import Floats
from qstream.compiler import compiled
from qstream.filters.models import Model

LMS_RULE, NLMS_RULE, PROJECTION_RULE, RLS_RULE = range(4)
POWER, SAMPLES, CURSOR = range(3)
"""The places in `Core.running`."""


class Lms(NamedTuple):
    """LMS or NLMS."""


class QuaternionLms(NamedTuple):
    """The same on quaternions, unless widely linear."""


class Projection(NamedTuple):
    """Affine projection."""


class Rls(NamedTuple):
    """Recursive least squares."""


Method: TypeAlias = Lms | QuaternionLms | Projection | Rls
"""Each is a type of its own, so that a kernel is compiled with no code but that of its filter."""


class Settings(NamedTuple):
    """A filter's parameters."""

    rule: int
    mu: float
    delta: float
    forgetting: float
    leakage: float
    redundancy: float
    """How many times the real weights count each square: 2 or 4 if widely linear, else 1."""
    scale_free: bool
    """Whether delta is a share of the input's power."""
    bounded: bool
    frozen: bool


class Core(NamedTuple):
    """In a ring, the first three arrays have a leading axis of nodes: see `node_of`."""

    weights: Floats
    """One row per real output, padded with zeros to whole lanes. For QLMS, one per part."""
    memory: Floats
    """P for RLS; the last equations for affine projection."""
    running: Floats
    """The input's mean power, the samples in that mean, and the next row of `memory` to fill."""
    equations: Floats
    """Scratch: the left-hand sides of this sample's real equations, as wide as the weights."""
    work: Floats
    """Scratch for the rule."""
    settings: Settings
    method: Method


@compiled
def node_of(ring: Core, node: int) -> Core:
    """One node of a ring as a filter. Nodes that cooperate share their weights."""
    weights = ring.weights[min(node, len(ring.weights) - 1)]
    memory, running = ring.memory[node], ring.running[node]
    return Core(weights, memory, running, ring.equations, ring.work, ring.settings, ring.method)


def method_for(rule: int, model: Model) -> Method:
    """How to carry out a rule on a model."""
    if rule in (LMS_RULE, NLMS_RULE):
        return QuaternionLms() if model.parts == 4 and not model.complete else Lms()
    return Rls() if rule == RLS_RULE else Projection()


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that no load of lanes straddles two."""
    size = math.prod(shape)
    block = np.zeros(size + 8)
    start = -block.ctypes.data % 64 // 8
    return block[start : start + size].reshape(shape)
