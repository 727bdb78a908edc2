"""Writes the pickles of a release. Run it with that commit on the path, and never a later one:

PYTHONPATH=CHECKOUT_OF_f0098b4 python tests/filters/released_pickles.py 0.1.0
PYTHONPATH=CHECKOUT_OF_a94310c python tests/filters/released_pickles.py 0.2.0

Each entry has a filter pickled midway, its weights, the next samples, and the errors on those.
"""

import pickle
import sys
from pathlib import Path

import numpy as np

import qstream

PATHS = {
    "0.1.0": Path(__file__).with_name("format_1.pickle"),
    "0.2.0": Path(__file__).with_name("release_0_2.pickle"),
}
CHOSEN = {"nodes": 2, "mu": 0.05, "order": 3, "forgetting": 0.98, "leakage": 0.001}


def entry(kind, *, frozen=False, **changes):
    chosen = {name: value for name, value in CHOSEN.items() if name in kind.keywords()}
    learner, parts = kind(taps=3, **chosen | changes), kind.model.parts
    shape = (2, 68, *(2,) * kind.networked, changes.get("outputs", parts))
    numbers = np.random.default_rng(0).normal(size=shape)
    x, d = numbers.view(complex)[..., 0] if parts == 2 else numbers
    if parts == 1:
        x, d = x[..., 0], d if "outputs" in changes else d[..., 0]
    d = 0.1 * d + (x[:, None] if "outputs" in changes else x)
    learner.run(x[:61], d[:61])
    learner.frozen = frozen
    before = pickle.dumps(learner), repr(learner), learner.weights
    return *before, x[61:], d[61:], learner.run(x[61:], d[61:]).error


if __name__ == "__main__":
    path = PATHS[sys.argv[1]]
    exported = (getattr(qstream.filters, name) for name in qstream.filters.__all__)
    kinds = [kind for kind in exported if qstream.Filter in getattr(kind, "__mro__", ())[1:]]
    entries = {kind.__name__: entry(kind) for kind in kinds}
    entries["outputs"] = entry(qstream.APA, outputs=3, delta=0.5)
    entries["bounded"] = entry(qstream.RLS, outputs=2, delta=5.0, bounded=True)
    entries["frozen"] = entry(qstream.QLMS, frozen=True)
    path.write_bytes(pickle.dumps(entries))
