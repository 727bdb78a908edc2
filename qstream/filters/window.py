"""A node's last T regressors and their errors, for a rule that names them."""

import numpy as np

from qstream.core.arrays import Floats
from qstream.core.compiler import compiled
from qstream.filters.algebra import Regressor, real_form


@compiled
def slide(
    w: Floats,
    x: Regressor,
    d: Floats,
    regressors: Floats,
    targets: Floats,
    errors: Floats,
    new: Floats,
) -> None:
    """Put a sample's real equations first, and write each one's error under the present weights."""
    theta, new = real_form(w, x, new)
    for t in range(len(regressors) - 1, -1, -1):
        older = t - len(new)
        z = regressors[older] if older >= 0 else new[t]
        for i in range(np.uint64(len(z))):
            regressors[t, i] = z[i]
        for o in range(len(theta)):
            targets[t, o] = error = targets[older, o] if older >= 0 else d[t + o]
            for i in range(np.uint64(len(z))):
                error -= theta[o, i] * z[i]
            errors[t, o] = error
