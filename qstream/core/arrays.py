"""Names for the array types that every layer uses."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Complexes: TypeAlias = NDArray[np.complex128]
Integers: TypeAlias = NDArray[np.int64]

State: TypeAlias = dict[str, Array]
"""Named arrays of fixed size. They are the live ones: writing into them restores their owner."""
