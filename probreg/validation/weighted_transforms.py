"""formulaic's center(), scale() and poly() know no weights. These are their definitions, with."""

from typing import Any

import numpy as np

from probreg.array_types import Array


def weighted_transforms(weights: Array) -> dict[str, Any]:
    def scale(x: Any, center: Any = True, scale: Any = True, ddof: float = 1) -> Any:
        x = x - (np.average(x, weights=weights) if center is True else center)
        if scale is True:
            scale = np.sqrt(weights @ x**2 / (weights.sum() - ddof))
        return x / (scale or 1)

    def standardize(x: Any, center: Any = True, rescale: Any = True, ddof: float = 0) -> Any:
        return scale(x, center, rescale, ddof)

    def poly(x: Any, degree: int = 1, raw: bool = False) -> Any:
        if raw:
            return np.vander(x, degree + 1, increasing=True)[:, 1:]
        root = np.sqrt(weights)[:, None]
        q, r = np.linalg.qr(root * np.vander(scale(x), degree + 1, increasing=True))
        return dict(enumerate((q * np.sign(r.diagonal()) / root).T[1:], start=1))

    return {
        "center": lambda x: scale(x, scale=False),
        "scale": scale,
        "standardize": standardize,
        "poly": poly,
    }
