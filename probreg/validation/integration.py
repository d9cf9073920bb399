"""A grouped model's marginal likelihood by brute force: the trapezoid rule on a fine grid.

It shares no code with the fits. It finds no modes, and its derivatives are differences of values.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse, special

from probreg.array_types import Array
from probreg.data.schema import Schema
from probreg.validation.peers import Answer, NoAnswer, PlainRows, axes_of, root_of, to_every_logit

NAME = "brute-force integration"
# Points along each axis, by the integral's dimensions, and their reach in sds.
_POINTS, _REACH = {1: 161, 2: 37}, 8.0
# In the logits' units.
_STEP = 1e-3
_MOST_MOVES = 30
_MOST_AT_ONCE, _MOST_IN_ALL = 4e7, 4e9


class Grid:
    """For a batch of integrals over standard Normal u. Each has its own centre and spread."""

    def __init__(self, batch: tuple[int, ...], dimensions: int, points: int) -> None:
        axis, self.spacing = np.linspace(-_REACH, _REACH, points, retstep=True)
        z = np.stack(np.meshgrid(*[axis] * dimensions), axis=-1).reshape(-1, dimensions)
        self.z = z[np.linalg.norm(z, axis=1) <= _REACH]
        self.centre = np.zeros((*batch, dimensions))
        self.root = np.tile(np.eye(dimensions), (*batch, 1, 1))

    def log_integrals(self, log_likelihood: Callable[[Array], Array], moves: bool) -> Array:
        """u is (points, *batch, dimensions). A grid that `moves` follows the mass to rest."""
        for _ in range(_MOST_MOVES):
            u = self.centre + np.einsum("...ij,nj->n...i", self.root, self.z)
            terms = log_likelihood(u) - (u**2).sum(axis=-1) / 2
            if not moves or not self._moved(special.softmax(terms, axis=0)):
                cell = np.linalg.det(self.root * self.spacing / np.sqrt(2 * np.pi))
                return special.logsumexp(terms, axis=0) + np.log(cell)
        raise NoAnswer("found no grid that fits the groups' likelihoods")

    def _moved(self, weights: Array) -> bool:
        identity, mean = np.eye(self.z.shape[1]), np.tensordot(weights, self.z, (0, 0))[..., None]
        squares = np.tensordot(weights, self.z[:, None] * self.z[..., None], (0, 0))
        # A peak that falls between points may be as wide as their spacing.
        root = np.linalg.cholesky(squares - mean * mean.mT + identity * self.spacing**2 / 4)
        if np.abs(mean).max() < 0.5 and np.abs(root - identity).max() < 0.25:
            return False
        self.centre, self.root = self.centre + (self.root @ mean)[..., 0], self.root @ root
        return True


class _Likelihood:
    """Of the coefficients, (logits, terms), and a root of the stacked group terms' covariance."""

    def __init__(self, rows: PlainRows, schema: Schema, z: Array) -> None:
        classes, self.rows, self.z, self.ordinal = len(schema.classes), rows, z, schema.ordinal
        if rows.trials is None:
            counts = np.eye(classes)[rows.labels].T
        else:
            counts = np.stack([rows.trials - rows.labels, rows.labels])
        self.counts = counts * (1 if rows.weights is None else rows.weights)
        tied = np.linalg.cholesky((np.eye(classes - 1) + 1) / 2)
        self.loading = np.ones((classes - 1, 1)) if self.ordinal else tied
        self.dimensions = z.shape[1] * self.loading.shape[1]
        self.order = np.argsort([-each.codes.max() for each in rows.groups])
        self.codes = [rows.groups[f].codes for f in self.order]
        cells = np.unique(np.column_stack(self.codes), axis=0)
        if self.dimensions > 2 or len(cells) > self.codes[0].max() + 1:
            raise NoAnswer(
                "needs one grouping factor with at most two effects a group, or two nested ones "
                "with one each. Compare mle() with posterior() instead"
            )
        self.parents, points = cells[:, -1], _POINTS[self.dimensions]
        if len(self.codes) == 1:
            self.grids = [Grid((len(cells),), self.dimensions, points)]
        else:
            outer = Grid((self.parents.max() + 1,), 1, points)
            self.grids = [Grid((points, len(cells)), 1, points), outer]

    def __call__(self, beta: Array, root: Array, moves: bool = False) -> float:
        logits, slopes = self._logits(beta, root)

        def by_level(logits: Array, slopes: Array) -> Array:
            def given(u: Array) -> Array:
                moved = logits + np.einsum("...nd,dln->...ln", u[..., self.codes[0], :], slopes)
                # A class with no count may have a probability of 0, or none at all.
                log_p = np.where(self.counts > 0, self._log_probabilities(moved), 0)
                return _sums(np.einsum("...kn,kn->...n", log_p, self.counts), self.codes[0])

            return self.grids[0].log_integrals(given, moves)

        if len(self.grids) == 1:
            return by_level(logits, slopes).sum()
        inner, outer = slopes[self.order]

        def by_parent(u: Array) -> Array:
            moved = logits + u[:, None, self.codes[1], 0] * outer
            return _sums(by_level(moved, inner[None]), self.parents)

        return self.grids[1].log_integrals(by_parent, moves).sum()

    def averaged(self, beta: Array, root: Array) -> Array:
        """Each row's probabilities in the population of groups."""
        logits, slopes = self._logits(beta, root)
        nodes = Grid((), self.dimensions, 2 * _POINTS[self.dimensions]).z
        weights = special.softmax((nodes**2).sum(axis=1) / -2)
        at_nodes = (self._log_probabilities(logits + np.tensordot(u, slopes, 1)) for u in nodes)
        p = sum(weight * np.exp(log_p) for weight, log_p in zip(weights, at_nodes, strict=True))
        return np.where(np.isnan(p).any(axis=0), np.nan, p)

    def _logits(self, beta: Array, root: Array) -> tuple[Array, Array]:
        """(logits, rows), and their slopes by each dimension of u."""
        logits = beta @ self.rows.x.T + (0 if self.rows.offset is None else self.rows.offset)
        slopes = np.einsum("nt,lc->tcln", self.z @ root, self.loading)
        return logits, slopes.reshape(-1, *logits.shape)

    def _log_probabilities(self, logits: Array) -> Array:
        if not self.ordinal and logits.shape[-2] > 1:
            return special.log_softmax(np.insert(logits, 0, 0, axis=-2), axis=-2)
        # expit(a) - expit(b) = expit(a) expit(-b) (1 - exp(b - a)), which keeps its digits.
        above = np.minimum(logits, 0) - np.log1p(np.exp(-np.abs(logits)))
        below, gaps = above - logits, np.log(-np.expm1(np.diff(logits, axis=-2)))
        between = above[..., :-1, :] + below[..., 1:, :] + gaps
        return np.concatenate([below[..., :1, :], between, above[..., -1:, :]], axis=-2)


def integrated(rows: PlainRows, schema: Schema, beta: Array, root: Array) -> Answer:
    """The maximum, by a Newton step from `beta` and a `root` of the groups' covariance."""
    from statsmodels.tools.numdiff import approx_fprime, approx_hess2

    # Each block of correlated terms gets orthonormal columns, and a triangular root.
    blocks = [block for each in rows.groups for block in each.blocks]
    whiten = linalg.block_diag(*map(root_of, blocks))
    z = np.linalg.solve(whiten.T, np.hstack(blocks).T).T
    likelihood = _Likelihood(rows, schema, z)
    root = np.linalg.qr((whiten @ root).T, mode="r").T
    free = linalg.block_diag(*(np.tri(each.shape[1]) for each in blocks)) > 0
    moves = to_every_logit(rows.own, len(beta))
    moves = moves @ axes_of(np.kron(np.eye(len(beta)), root_of(rows.x)) @ moves)
    count, zero = moves.shape[1], np.zeros(moves.shape[1] + free.sum())
    at_once = likelihood.counts.size * np.prod([len(grid.z) for grid in likelihood.grids])
    if at_once > _MOST_AT_ONCE or at_once * len(zero) * (len(zero) + 4) > _MOST_IN_ALL:
        raise NoAnswer("would take too long. Validate a model of some of the groups")

    def at(step: Array) -> tuple[Array, Array]:
        moved = root.copy()
        moved[free] += step[count:]
        return beta + (moves @ step[:count]).reshape(beta.shape), moved

    def loglik(step: Array) -> float:
        return likelihood(*at(step))

    with np.errstate(divide="ignore", invalid="ignore"):
        likelihood(beta, root, moves=True)
        information = -approx_hess2(zero, loglik, _STEP)
        if not np.isfinite(information).all() or np.linalg.eigvalsh(information)[0] <= 0:
            raise NoAnswer("finds no single maximum near probreg's estimates")
        inverse = np.linalg.inv(information)
        step = inverse @ approx_fprime(zero, loglik, _STEP, centered=True)
        (found, found_root), top = at(step), loglik(step)
        p = likelihood.averaged(found, found_root)
    errors = np.sqrt((moves @ inverse[:count, :count] * moves).sum(axis=1)).reshape(beta.shape)
    return Answer(found, errors, top, p, np.linalg.solve(whiten, found_root))


def _sums(values: Array, codes: Array) -> Array:
    """Over the last axis, by level."""
    members = sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
    return (values.reshape(-1, len(codes)) @ members).reshape(*values.shape[:-1], -1)
