"""The bias and coverage of Laplace, quadrature, the MAP and the posterior, by the size of a group.

Run: python analyses/group_sizes.py [data sets] [data sets for the posterior]
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import probreg as pr

TABLE = Path(__file__).resolve().parents[1] / "docs" / "tables" / "group_sizes.md"
GROUPS, SIZES = 60, (2, 5, 20)
INTERCEPT, SLOPE, SD = -1.5, 1.0, 2.0
FITS = {
    "Laplace": lambda model: model.mle(nodes=1),
    "Quadrature": lambda model: model.mle(),
    "MAP": lambda model: model.map(),
    "Posterior": lambda model: model.posterior(draws=150, seed=1),
}


def simulate(size, rng):
    g = np.arange(GROUPS).repeat(size)
    x = rng.integers(2, size=len(g))
    logits = INTERCEPT + SLOPE * x + rng.normal(0, SD, GROUPS)[g]
    return pd.DataFrame({"g": g, "x": x, "y": 1 * (rng.logistic(size=len(g)) < logits)})


def estimates(method, frame):
    """The slope and the sd, each with its limits. NaN if the likelihood has no maximum."""
    try:
        fit = FITS[method](pr.Model("y ~ x + (1 | g)", frame))
        slope, sd = fit.coefficients().iloc[1], fit.group_sds().iloc[0]
    except pr.ConvergenceError:
        return np.full((2, 3), np.nan)
    return [[slope.estimate, slope.lower, slope.upper], [sd.sd, sd.lower, sd.upper]]


def cells(values, truth):
    point, lower, upper = values.T
    low, median, high = np.nanquantile(point, [0.25, 0.5, 0.75])
    covered = ((lower <= truth) & (truth <= upper)).mean()
    error = np.sqrt(covered * (1 - covered) / len(point))
    return f"{median:.2f} ({low:.2f}, {high:.2f}) | {100 * covered:.0f} ± {100 * error:.0f}"


def main(data_sets=200, for_posterior=80):
    warnings.simplefilter("ignore", pr.ProbregWarning)
    lines = [
        f"| Rows a group | Fit | Slope, truly {SLOPE:g} | Coverage, % | SD, truly {SD:g} "
        "| Coverage, % | No fit, % |",
        "|--:|---|--:|--:|--:|--:|--:|",
    ]
    for size in SIZES:
        rng = np.random.default_rng(size)
        frames = [simulate(size, rng) for _ in range(data_sets)]
        for method in FITS:
            used = frames[:for_posterior] if method == "Posterior" else frames
            values = np.array([estimates(method, frame) for frame in used])
            lines.append(
                f"| {size} | {method} | {cells(values[:, 0], SLOPE)} | {cells(values[:, 1], SD)} "
                f"| {100 * np.isnan(values[:, 0, 0]).mean():.0f} |"
            )
            print(lines[-1], flush=True)
    note = (
        f"Medians and quartiles of the estimates, and the coverage of 95% intervals, for {GROUPS} "
        f"groups and an intercept of {INTERCEPT}. There are {data_sets} data sets of each size, "
        f"and the posterior uses the first {for_posterior}. ± is a Monte Carlo standard error. A "
        "data set with no fit counts as a miss."
    )
    TABLE.write_text("\n".join([*lines, "", note, ""]), encoding="utf-8")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
