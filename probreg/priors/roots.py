"""Builds the root of a prior's precision: dense if it is small, and otherwise a CSR array."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from probreg.array_types import Array, Matrix, dense

MOST_COLUMNS_OF_A_DENSE_ROOT = 300


def from_entries(values: Array, rows: Array, columns: Array, shape: tuple[int, int]) -> Matrix:
    """No place may be given twice."""
    if shape[1] > MOST_COLUMNS_OF_A_DENSE_ROOT:
        return sparse.csr_array((values, (rows, columns)), shape)
    root = np.zeros(shape)
    root[rows, columns] = values
    return root


def stacked(roots: Sequence[Matrix]) -> Matrix:
    if roots[0].shape[1] > MOST_COLUMNS_OF_A_DENSE_ROOT:
        return sparse.vstack([sparse.csr_array(root) for root in roots], format="csr")
    return np.concatenate([dense(root) for root in roots])


def kronecker(left: Array, right: Matrix) -> Matrix:
    if left.shape[1] * right.shape[1] > MOST_COLUMNS_OF_A_DENSE_ROOT:
        return sparse.kron(sparse.coo_array(left), sparse.csr_array(right), format="csr")
    return np.kron(left, right)
