"""Other implementations of our filters. Each starts from zero weights and gives its outputs."""

import ctypes
import functools
import re
import subprocess
import tempfile
from pathlib import Path

import numba
import numpy as np
import padasip
import pyroomacoustics
import quaternion

from qstream.core.arrays import Array, Complexes, Floats


def delayed(x: Array, taps: int) -> Array:
    """The regressors of a series, on a new last axis, newest first."""
    padded = np.concatenate([np.zeros((taps - 1, *x.shape[1:])), x])
    return np.lib.stride_tricks.sliding_window_view(padded, taps, axis=0)[..., ::-1]


def quaternion_loop_qlms(x: Floats, d: Floats, taps: int, mu: float) -> Floats:
    """QLMS as a loop over numpy-quaternion arrays."""
    line = quaternion.as_quat_array(np.concatenate([np.zeros((taps - 1, 4)), x]))
    conjugates, targets = line.conjugate(), quaternion.as_quat_array(d)
    w, y = np.zeros(taps, dtype=line.dtype), np.empty_like(targets)
    for n, target in enumerate(targets):
        y[n] = output = (w * line[n : n + taps]).sum()
        w += mu * (target - output) * conjugates[n : n + taps]
    return np.asarray(quaternion.as_float_array(y))


def c_qlms(x: Floats, d: Floats, taps: int, mu: float) -> Floats:
    """QLMS in hand-vectorised C."""
    y, e = np.empty_like(d), np.empty_like(d)
    _call("limits", "qlms", len(x), taps, mu, x, d, y, e)
    return y


def c_incaapa(x: Complexes, d: Complexes, order: int, mu: float, delta: float) -> Complexes:
    """incAAPA in hand-vectorised C, on regressors."""
    y, e = np.empty_like(d), np.empty_like(d)
    _call("limits", "incaapa", *x.shape, order, mu, delta, x, d, y, e)
    return y


def liquid_nlms(x: Array, d: Array, taps: int, mu: float) -> Array:
    """liquid-dsp's NLMS, on a series in single precision, which is all that it has."""
    y = np.empty_like(d)
    _call("liquid_nlms", "nlms", len(x), taps, d.shape[1], mu, x, d, y)
    return y


def padasip_nlms(x: Floats, d: Floats, mu: float, delta: float) -> Floats:
    """padasip's NLMS, once for each output."""
    new = functools.partial(padasip.filters.FilterNLMS, x.shape[1], mu=mu, eps=delta, w="zeros")
    return np.stack([new().run(column, x)[0] for column in d.T], axis=1)


def padasip_incaapa(x: Complexes, d: Complexes, order: int, mu: float, delta: float) -> Complexes:
    """incAAPA in its real form: for each part of d, a ring of padasip's affine projections."""
    z, y = np.sqrt(2) * x.view(np.float64), np.zeros_like(d)
    for targets, outputs in ((d.real, y.real), (d.imag, y.imag)):
        w = np.zeros(z.shape[2])
        nodes = [padasip.filters.FilterAP(len(w), order=order, ifc=delta, mu=mu) for _ in z[0]]
        for n, k in np.ndindex(d.shape):
            nodes[k].w = w
            nodes[k].adapt(targets[n, k], z[n, k])
            w, outputs[n, k] = nodes[k].w, nodes[k].y_mem[0]
    return y


def pyroomacoustics_rls(x: Floats, d: Floats, taps: int, forgetting: float, delta: float) -> Floats:
    """pyroomacoustics' RLS, once for each output. It gives no outputs, so these are its weights."""
    weights = []
    for column in d.T:
        rls = pyroomacoustics.adaptive.RLS(taps, lmbd=forgetting, delta=delta, dtype=np.float64)
        for sample, target in zip(x, column, strict=True):
            rls.update(sample, target)
        weights.append(rls.w)
    return np.array(weights)


@functools.cache
def lanes() -> int:
    """The doubles in the widest vector that Numba uses on this processor."""

    @numba.njit(fastmath=True)
    def total(x: Floats) -> float:
        result = 0.0
        for i in range(len(x)):
            result += x[i]
        return result

    total(np.zeros(1))
    (code,) = total.inspect_llvm().values()
    return max(map(int, re.findall(r"fadd[\w ]* <(\d+) x double>", code)), default=2)


def _call(source: str, function: str, *arguments: int | float | Array) -> None:
    def convert(value: int | float | Array) -> object:
        if isinstance(value, np.ndarray):
            return np.ctypeslib.ndpointer(flags="C").from_param(value)
        return ctypes.c_long(value) if isinstance(value, int) else ctypes.c_double(value)

    getattr(_library(source), function)(*map(convert, arguments))


@functools.cache
def _library(source: str) -> ctypes.CDLL:
    flags = [
        "-O3",
        "-march=native",
        "-mtune=generic",  # Tuned for Zen, GCC 12's QLMS took twice as long.
        "-ffp-contract=fast",
        f"-DLANES={lanes()}",
        "-shared",
        "-fPIC",
        "-Wno-deprecated-declarations",
    ]
    links = ["-lliquid"] if source.startswith("liquid") else []
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder) / f"{source}.so"
        code = Path(__file__).parent / "c" / f"{source}.c"
        subprocess.run(["cc", *flags, code, "-o", built, *links], check=True)
        return ctypes.CDLL(str(built))
