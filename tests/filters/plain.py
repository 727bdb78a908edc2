"""Each filter straight from its textbook equations, sharing no code with the product."""

import numpy as np

from qstream import filters

KINDS = [kind for name in filters.__all__ if hasattr(kind := getattr(filters, name), "update")]
UNITS = np.eye(4)


def times(p, q):
    a, b, c, d = np.moveaxis(p, -1, 0)
    e, f, g, h = np.moveaxis(q, -1, 0)
    parts = [
        a * e - b * f - c * g - d * h,
        a * f + b * e + c * h - d * g,
        a * g - b * h + c * e + d * f,
        a * h + b * g - c * f + d * e,
    ]
    return np.stack(parts, axis=-1)


def conjugate(q):
    return q * [1, -1, -1, -1]


def is_quaternion(kind):
    return "Q" in kind.__name__


def is_complex(kind):
    return kind.__name__.startswith(("C", "WLC", "Inc", "NonCooperative"))


def noise(kind, rng, *shape):
    """Numbers of the kind that a filter takes, of power 1."""
    if is_quaternion(kind):
        return rng.normal(size=(*shape, 4)) / 2
    if is_complex(kind):
        return rng.normal(size=(*shape, 2)) @ [1, 1j] / np.sqrt(2)
    return rng.normal(size=shape)


def delayed(x, taps, axis=1):
    """Each sample's regressor, from a line that starts as zeros."""
    padded = np.concatenate([np.zeros((taps, *x.shape[1:])), x])
    return np.stack([padded[taps - tap : len(padded) - tap] for tap in range(taps)], axis=axis)


def augmented(kind, x):
    """A regressor, followed by the other forms of it that the filter weighs."""
    name = kind.__name__
    if name == "AQLMS":
        return np.concatenate([x, conjugate(x)])
    if name.startswith("WLQ"):
        return np.concatenate([x, *(-times(times(unit, x), unit) for unit in UNITS[1:])])
    if name.startswith("WLC") or name.endswith("AAPA"):
        return np.concatenate([x, x.conj()])
    return x


def as_matrix(kind, values):
    """Numbers as blocks, one above the other. A quaternion is a 2 × 2 complex matrix."""
    if not is_quaternion(kind):
        return np.reshape(values, (-1, 1))
    pairs = np.reshape(values, (-1, 2, 2)) @ [1, 1j]
    return np.vstack([[[z, w], [-w.conjugate(), z.conjugate()]] for z, w in pairs])


def as_numbers(kind, row):
    """The numbers in a row of blocks."""
    return (
        np.ascontiguousarray(row[0]).view(float).reshape(-1, 4) if is_quaternion(kind) else row[0]
    )


class Plain:
    """One node. The weights `w` are a row, so that y = w x."""

    def __init__(self, kind, mu=None, delta=None, order=1, forgetting=None, leakage=0.0, rho=0):
        self.kind, self.mu, self.delta, self.order = kind, mu, delta, order
        self.forgetting, self.leakage = forgetting, leakage
        self.w = self.p = None
        self.past, self.rho = [], rho

    def step(self, x, d):
        name = self.kind.__name__
        x, d = as_matrix(self.kind, augmented(self.kind, x)), as_matrix(self.kind, d)
        if self.w is None:
            self.w = np.zeros_like(x.T)
        e, xh = d - self.w @ x, x.conj().T
        if name.endswith("RLS"):
            p = np.eye(len(x)) / self.delta if self.p is None else self.p
            gain = np.linalg.solve(self.forgetting * np.eye(len(e)) + xh @ p @ x, xh @ p)
            self.p, change = (p - p @ x @ gain) / self.forgetting, e @ gain
        elif name.endswith("APA"):
            self.past = [(x, d), *self.past][: self.order]
            xs, ds = map(np.hstack, zip(*self.past, strict=True))
            gram = xs.conj().T @ xs + self.delta * np.eye(xs.shape[1])
            change = self.mu * (ds - self.w @ xs) @ np.linalg.solve(gram, xs.conj().T)
        elif name.endswith("GNGD"):
            energy, gradient = (xh @ x)[0, 0].real, e @ xh
            for last_energy, last_gradient in self.past:
                inner = (gradient @ last_gradient.conj().T)[0, 0].real
                self.delta -= self.rho * self.mu * inner / (last_energy + self.delta) ** 2
            self.past, change = [(energy, gradient)], self.mu * gradient / (energy + self.delta)
        elif name.endswith("SignLMS"):
            change = self.mu * e @ xh / np.linalg.norm(e[0])
        elif name.endswith("NLMS"):
            change = self.mu * e @ xh / ((xh @ x)[0, 0].real + self.delta)
        else:
            change = self.mu * e @ xh
        self.w = (1 - self.leakage) * self.w + change
        return as_numbers(self.kind, e)[0]


def run_plain(kind, x, d, **parameters):
    """The errors (n, nodes) and the last node's weights, from regressors (n, nodes, taps)."""
    nodes = [Plain(kind, **parameters) for _ in range(x.shape[1])]
    errors = np.empty_like(d)
    for n, k in np.ndindex(x.shape[:2]):
        if not kind.__name__.startswith("NonCooperative"):
            nodes[k].w = nodes[k - 1].w
        errors[n, k] = nodes[k].step(x[n, k], d[n, k])
    return errors, as_numbers(kind, nodes[-1].w)
