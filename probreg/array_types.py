"""The kinds of array that every layer shares."""

from typing import Any

from numpy.typing import NDArray
from scipy import linalg, sparse

type Array = NDArray[Any]
# A NumPy array or a SciPy sparse array.
type Matrix = Any
# A NumPy array or a JAX array.
type Tensor = Any


def dense(matrix: Matrix) -> Array:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def cholesky(matrix: Array) -> Array:
    """The upper factor. On a small matrix, SciPy's own wrapper takes longer than the work."""
    root, failed = linalg.lapack.dpotrf(matrix)
    if failed:
        raise linalg.LinAlgError("The matrix is not positive definite.")
    return root


def inverse_from(root: Array) -> Array:
    """Of the matrix whose upper Cholesky factor this is."""
    upper = linalg.lapack.dpotri(root)[0]
    inverse = upper + upper.T
    inverse.flat[:: len(root) + 1] = upper.diagonal()
    return inverse
