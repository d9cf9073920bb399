"""Do 95% intervals cover when a predictor is missing at random, given the outcome?

Writes docs/tables/imputation_coverage.md. The imputer is that of docs/imputation.md.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.impute import IterativeImputer

import probreg as pr

TABLE = Path(__file__).resolve().parents[1] / "docs" / "tables" / "imputation_coverage.md"
ROWS, IMPUTATIONS, BETA = 500, 8, np.array([-0.5, 0.8, 0.6])
QUANTITIES = ["Intercept", "x", "treated", "Risk, untreated", "Risk, treated"]


def sample(rng):
    """With the true coefficients, and the true risks of these rows."""
    treated = rng.integers(2, size=ROWS)
    x = 0.3 * treated + rng.normal(size=ROWS)
    y = 1 * (rng.random(ROWS) < expit(BETA[0] + BETA[1] * x + BETA[2] * treated))
    risks = [expit(BETA[0] + BETA[1] * x + BETA[2] * each).mean() for each in (0, 1)]
    is_missing = rng.random(ROWS) < expit(-1.2 + y + y * treated)
    frame = pd.DataFrame({"y": y, "x": np.where(is_missing, np.nan, x), "treated": treated})
    return frame, np.r_[BETA, risks]


def complete(frame, rng):
    # With one incomplete column, one round is enough.
    imputer = IterativeImputer(
        sample_posterior=True, skip_complete=True, max_iter=1, random_state=rng.integers(2**31)
    )
    values = frame.to_numpy()
    imputer.fit(values[rng.integers(ROWS, size=ROWS)])
    return frame.assign(x=imputer.transform(values)[:, 1])


def covers(fit, truth):
    limits = pd.concat([fit.coefficients(), fit.risks("treated")])
    return (limits["lower"].to_numpy() <= truth) & (truth <= limits["upper"].to_numpy())


def main(samples=800):
    rng, covered = np.random.default_rng(0), []
    for _ in range(samples):
        frame, truth = sample(rng)
        frames = [frame, *(complete(frame, rng) for _ in range(IMPUTATIONS))]
        dropped, *each = (pr.Model("y ~ x + treated", own).mle() for own in frames)
        covered.append([covers(fit, truth) for fit in (pr.pool(each), dropped, each[0])])
    names = [f"Pooled, {IMPUTATIONS} imputations", "Complete cases", "One imputation, as if real"]
    lines = [f"| Fit | {' | '.join(QUANTITIES)} |", "|---|" + "--:|" * len(QUANTITIES)]
    for name, shares in zip(names, np.mean(covered, axis=0), strict=True):
        lines.append(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |")
    note = (
        f"The share of {samples} samples of {ROWS} rows whose 95% interval held the truth. Chance "
        f"alone moves a share of 95% by up to {196 * (0.95 * 0.05 / samples) ** 0.5:.1f} points."
    )
    TABLE.write_text("\n".join([*lines, "", note, ""]), encoding="utf-8")
    print(TABLE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
