"""Type names shared by every layer."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# A NumPy array or a SciPy sparse array.
Matrix: TypeAlias = Any
# A NumPy array or a JAX array.
Tensor: TypeAlias = Any
