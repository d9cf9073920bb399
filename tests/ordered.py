"""Ordered outcomes for the tests, and the textbook's cumulative logit to check them against."""

import numpy as np
import pandas as pd
from scipy import optimize, special


def graded(rows=400, classes=4, seed=0, spread=0.0):
    """Columns y, age, dose, region, count and shift. `spread` fans the cuts' slopes of dose."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.normal(50, 12, rows),
            "dose": rng.normal(1, 1, rows),
            "region": rng.choice(["east", "north", "south"], rows, p=[0.5, 0.3, 0.2]),
            "count": rng.integers(1, 4, rows),
            "shift": rng.normal(0, 0.3, rows),
        }
    )
    latent = (frame.age - 50) / 20 + 0.6 * (frame.dose - 1) + 0.5 * (frame.region == "north")
    cuts = np.linspace(-1, 1, classes - 1)[:, None] * (1 + spread * (frame.dose.to_numpy() - 1))
    frame["y"] = (latent.to_numpy() + rng.logistic(size=rows) > cuts).sum(axis=0)
    return frame


def by_cut(shared, own, classes):
    """(rows, cuts, coefficients): the derivative of each logit of P(y > cut).

    Coefficients are the shared slopes, and then for each cut an intercept and the own slopes.
    """
    shared, cuts = np.asarray(shared, dtype=float), classes - 1
    own = np.column_stack([np.ones(len(shared)), np.asarray(own, dtype=float)])
    each = np.einsum("jk,nt->njkt", np.eye(cuts), own).reshape(len(own), cuts, -1)
    return np.concatenate([np.repeat(shared[:, None], cuts, axis=1), each], axis=2)


def design_of(frame, shared, own=()):
    return by_cut(frame[list(shared)], frame[list(own)], frame.y.nunique())


def probabilities(design, beta, offset=0):
    """(rows, classes), negative where curves cross."""
    above = special.expit(design @ beta + np.reshape(offset, (-1, 1)))
    return -np.diff(above, axis=1, prepend=1, append=0)


def row_logliks(design, y, beta, offset=0):
    return np.log(np.maximum(probabilities(design, beta, offset)[np.arange(len(y)), y], 1e-300))


def start(design):
    """Intercepts in order, and no slopes."""
    cuts = design.shape[1]
    logits = np.tile(np.linspace(1, -1, cuts), len(design))
    return np.linalg.lstsq(design.reshape(len(logits), -1), logits)[0]


def maximum(design, y, weights=1, offset=0, held=None):
    """The log-likelihood's maximum and its place. `held` is a position and its value."""
    y, first = np.asarray(y), start(design)
    free = np.delete(np.arange(len(first)), [held[0]] if held else [])
    if held:
        first[held[0]] = held[1]
        if design[:, :, held[0]].std(axis=1).any():
            # The other cuts' slopes start parallel to the one that is held.
            column = design[:, :, held[0]].sum(axis=1, keepdims=True)
            logits = (design @ start(design) + held[1] * column).ravel()
            first = np.linalg.lstsq(design.reshape(len(logits), -1), logits)[0]

    def whole(values):
        beta = first.copy()
        beta[free] = values
        return beta

    def loss(values):
        return -np.sum(weights * row_logliks(design, y, whole(values), offset))

    found = optimize.minimize(loss, first[free], jac="3-point", options={"gtol": 1e-7})
    return -found.fun, whole(found.x)


def hessian(function, beta, step=1e-4):
    moves = step * np.eye(len(beta))
    corners = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    sums = [
        [sum(s * t * function(beta + s * a + t * b) for s, t in corners) for a in moves]
        for b in moves
    ]
    return np.array(sums) / (4 * step**2)


def flat(fit, column="estimate"):
    """A column of a fit's two tables, in the order of `by_cut`."""
    table, cutpoints = fit.coefficients(), fit.cutpoints()[column].to_numpy()
    is_shared = table.outcome == "higher"
    own = table[~is_shared][column].to_numpy().reshape(len(cutpoints), -1)
    intercepts = -cutpoints if column == "estimate" else cutpoints
    return np.r_[table[is_shared][column], np.column_stack([intercepts, own]).ravel()]
