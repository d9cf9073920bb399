"""A multivariate Normal prior, held by a root of its precision."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from probreg.array_types import Array, Matrix
from probreg.priors.learned import LearnedSd


@dataclass(frozen=True, eq=False)
class GaussianPrior:
    """-log density = |root @ (beta - mean)|² / 2 + a constant.

    `mean` is flat like beta, in the data's units. `root`, dense or CSR, has full column rank.
    For an ordered outcome, the prior is this Gaussian restricted to logits that are in order.
    Where the slopes' sd is `learned`, this is the prior given one value of it.
    """

    mean: Array
    root: Matrix
    description: str
    depends_on_reference: bool
    is_default: bool
    learned: LearnedSd | None = None

    def at(self, sd: float) -> "GaussianPrior":
        """Given another value of the learned sd."""
        assert self.learned is not None
        root = sparse.diags_array(self.learned.factors(sd), format="csr") @ self.root
        return replace(self, root=root, learned=self.learned._replace(sd=sd))

    @property
    def caution(self) -> str | None:
        if not self.depends_on_reference:
            return None
        return "This prior depends on the reference class: another would give other probabilities."


def marginal_root(root: Matrix, kept: Array) -> Matrix:
    """The root of the `kept` coefficients' joint marginal. The other columns become zero.

    Integrating coefficients out projects their columns out of the root. That couples only the
    rows which those columns link, so each linked set is a small dense problem of its own.
    """
    root = sparse.csr_array(root)
    on_kept, on_dropped = root @ _selector(kept), root @ _selector(~kept)
    is_linked = np.diff(on_dropped.indptr) > 0
    if not is_linked.any():
        return on_kept
    graph = sparse.block_array([[None, on_dropped], [on_dropped.T, None]])
    labels = connected_components(graph, directed=False)[1][: root.shape[0]]
    parts = [on_kept[~is_linked]]
    for label in np.unique(labels[is_linked & (np.diff(on_kept.indptr) > 0)]):
        rows = np.flatnonzero(labels == label)
        parts.append(_project_out(on_dropped[rows], on_kept[rows]))
    return sparse.vstack(parts, format="csr")


def conditional_root(root: Matrix, chosen: Array) -> Matrix:
    """The root of the `chosen` coefficients' distribution, given the others."""
    root = sparse.csr_array(root)
    linked = root[np.diff((root @ _selector(chosen)).indptr) > 0]
    if linked.shape[0] == chosen.sum():
        return linked
    span = np.linalg.qr(linked[:, np.flatnonzero(chosen)].toarray()).Q
    return sparse.csr_array(span.T) @ linked


def _selector(chosen: Array) -> Matrix:
    (positions,) = np.nonzero(chosen)
    return sparse.csr_array((np.ones(len(positions)), (positions, positions)), (len(chosen),) * 2)


def _project_out(dropped: Matrix, kept: Matrix) -> Matrix:
    columns = dropped[:, np.unique(dropped.indices)].toarray()
    complement = np.linalg.qr(columns, mode="complete").Q[:, columns.shape[1] :]
    used = np.unique(kept.indices)
    rest = sparse.coo_array(complement.T @ kept[:, used].toarray())
    return sparse.csr_array((rest.data, (rest.row, used[rest.col])), (rest.shape[0], kept.shape[1]))
