"""Where ScaledNormal(sd="learn") predicts better than the default prior, and where it does not.

In each data set about half the rows are events, and the predictors are independent Normals. The
MAPs under the two priors are scored on new rows, against those rows' true probabilities.

Run: python analyses/learned_sd.py [data sets]
"""

import sys
from pathlib import Path

import numpy as np
from scipy import special

import probreg as pr

TABLE = Path(__file__).resolve().parents[1] / "docs" / "tables" / "learned_sd.md"
NEW_ROWS = 2_000
# Rows and predictors.
SIZES = ((200, 2), (1000, 20), (200, 10), (30, 3), (100, 10), (200, 20), (200, 50), (100, 120))
# The sd of the true log-odds, and whether a single predictor has all the effect.
EFFECTS = {
    "Weak": (0.5, False),
    "Moderate": (1.5, False),
    "Strong": (4, False),
    "Overwhelming": (10, False),
    "One strong": (4, True),
}


def gain(rows, predictors, spread, single, rng):
    """The default's mean log loss on new rows, less that with a learned sd."""
    beta = np.eye(predictors)[0] if single else rng.normal(size=predictors)
    beta *= spread / np.linalg.norm(beta)
    x, new = rng.normal(size=(rows, predictors)), rng.normal(size=(NEW_ROWS, predictors))
    model = pr.Model.from_arrays(x, rng.random(rows) < pr.sigmoid(x @ beta))
    truth = pr.sigmoid(new @ beta)

    def loss(prior):
        intercept, *slopes = model.map(prior).coefficients()["estimate"]
        logits = intercept + new @ slopes
        return -np.mean(truth * logits + special.log_expit(-logits))

    return loss(None) - loss(pr.ScaledNormal(sd="learn"))


def main(data_sets=30):
    lines = [
        f"| Rows | Predictors | For each event | {' | '.join(EFFECTS)} |",
        "|--:" * (3 + len(EFFECTS)) + "|",
    ]
    for rows, predictors in SIZES:
        rng, cells = np.random.default_rng([rows, predictors]), []
        for effects in EFFECTS.values():
            gains = 100 * np.array(
                [gain(rows, predictors, *effects, rng) for _ in range(data_sets)]
            )
            cells.append(f"{gains.mean():z.1f} ± {gains.std(ddof=1) / np.sqrt(data_sets):.1f}")
        lines.append(f"| {rows} | {predictors} | {2 * predictors / rows:g} | {' | '.join(cells)} |")
        print(lines[-1], flush=True)
    lines += [
        "",
        "How much lower the MAP's log loss on 100 new rows is with a learned sd than with the "
        "default prior. Above 0, the learned sd predicts better; tossing a coin loses 69. About "
        "half the rows are events. The true log-odds have an sd of 0.5 (weak), "
        "1.5 (moderate), 4 (strong) or 10 (overwhelming), which all the predictors share but in "
        f"the last column. ± is the Monte Carlo standard error over {data_sets} data sets.",
    ]
    TABLE.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
