"""The kinds of array that every layer shares."""

from typing import Any, TypeAlias

from numpy.typing import NDArray
from scipy import sparse

Array: TypeAlias = NDArray[Any]
# A NumPy array or a SciPy sparse array.
Matrix: TypeAlias = Any
# A NumPy array or a JAX array.
Tensor: TypeAlias = Any


def dense(matrix: Matrix) -> Array:
    return matrix.toarray() if sparse.issparse(matrix) else matrix
