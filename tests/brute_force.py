"""Slow, plain answers for small data. Coefficients are flat, by outcome and then column of x."""

import numpy as np
from scipy import optimize, special


def by_class(x, classes):
    """(rows, classes, coefficients): the derivative of each class's logit."""
    return np.einsum("kj,nt->nkjt", np.eye(classes)[:, 1:], x).reshape(len(x), classes, -1)


def leads(x, y, classes):
    """The derivative of each row's own logit less each class's."""
    each = by_class(x, classes)
    return each[np.arange(len(y)), y][:, None] - each


def sign_on_cone(constraints, function):
    """0, 1, -1 or NaN, by a linear programme each way."""
    up, down = (
        optimize.linprog(-side * function, -constraints, np.zeros(len(constraints)), bounds=(-1, 1))
        for side in (1, -1)
    )
    up, down = -up.fun > 1e-7, -down.fun > 1e-7
    return np.nan if up and down else int(up) - int(down)


def separated_pairs(constraints):
    """Which of these constraints some direction meets strictly."""
    count, size = constraints.shape
    solution = optimize.linprog(
        np.append(np.zeros(size), -np.ones(count)),
        np.hstack([-constraints, np.eye(count)]),
        np.zeros(count),
        bounds=[(None, None)] * size + [(0, 1)] * count,
    )
    return solution.x[size:] > 0.5


def score_and_information(design, y, weights, p):
    mean = np.einsum("nk,nkd->nd", p, design)
    centred = design - mean[:, None]
    score = weights @ centred[np.arange(len(y)), y]
    rooted = (centred * np.sqrt(weights[:, None] * p)[..., None]).reshape(p.size, len(score))
    return score, rooted.T @ rooted


def supremum(x, y, classes, weights=None, held=None, offset=0):
    """The log-likelihood's supremum, the probabilities there, a maximiser and its information.

    `held` maps positions of coefficients to the values at which they stay.
    """
    weights = np.ones(len(y)) if weights is None else weights
    held, design, rows = held or {}, by_class(x, classes), np.arange(len(y))
    fixed = design[:, :, list(held)] @ np.array(list(held.values()))
    fixed[:, 1] += offset
    design = np.delete(design, list(held), axis=2)
    constraints = (design[rows, y][:, None] - design).reshape(len(y) * classes, -1)
    fixed[separated_pairs(constraints).reshape(fixed.shape)] = -np.inf

    def at(beta):
        logs = special.log_softmax(design @ beta + fixed, axis=1)
        return weights @ logs[rows, y], np.exp(logs)

    beta = np.zeros(design.shape[2])
    for _ in range(500):
        value, p = at(beta)
        score, information = score_and_information(design, y, weights, p)
        step = np.linalg.solve(information + 1e-11 * np.eye(len(beta)), score)
        if score @ step < 1e-17:
            break
        while at(beta + step)[0] < value - 1e-12:
            step /= 2
        beta = beta + step
    return value, p, beta, information


def jeffreys(x, y, classes, weights, beta, offset=0):
    """Firth's penalised log-likelihood, and the plain information."""
    design = by_class(x, classes)
    logits = design @ beta
    logits[:, 1] += offset
    logs = special.log_softmax(logits, axis=1)
    information = score_and_information(design, y, weights, np.exp(logs))[1]
    value = weights @ logs[np.arange(len(y)), y] + np.linalg.slogdet(information)[1] / 2
    return value, information


def slope(function, beta, step=1e-5):
    moves = step * np.eye(len(beta))
    return np.array([function(beta + move) - function(beta - move) for move in moves]) / (2 * step)


def small_problem(seed, classes):
    """A few rows of full rank that are often separated, with an intercept's column first."""
    rng = np.random.default_rng(seed)
    while True:
        rows, columns = rng.integers(5, 26), rng.integers(1, 4)
        kinds = [rng.integers(0, 2, (rows, 3)), rng.integers(-2, 3, (rows, 3))]
        kinds.append(rng.normal(size=(rows, 3)).round(2))
        x = np.column_stack(
            [np.ones(rows), *(kinds[rng.integers(3)][:, j] for j in range(columns))]
        )
        logits = x @ rng.normal(0, rng.choice([0.5, 2, 6]), (columns + 1, classes))
        y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
        if len(set(y)) == classes and np.linalg.matrix_rank(x) == x.shape[1]:
            return x, y


def penalised_deviance(x, y, classes, weights, beta, held, offset=0):
    """Twice the fall of Firth's penalised likelihood from `beta`, with some positions held."""
    free = [position for position in range(len(beta)) if position not in held]

    def loss(values):
        trial = np.zeros(len(beta))
        trial[free], trial[list(held)] = values, list(held.values())
        return -jeffreys(x, y, classes, weights, trial, offset)[0]

    with np.errstate(all="ignore"):
        lowest = min(optimize.minimize(loss, start).fun for start in (beta[free], 0 * beta[free]))
    return 2 * (jeffreys(x, y, classes, weights, beta, offset)[0] + lowest)
