"""Where ScaledNormal(sd="learn") predicts better than the default prior, and where it does not.

Each data set has 200 rows, about half of them events, and independent Normal predictors. The
MAPs under the two priors are scored on new rows, against those rows' true probabilities.

Run: python analyses/learned_sd.py [data sets]
"""

import sys
from pathlib import Path

import numpy as np
from scipy import special

import probreg as pr

TABLE = Path(__file__).resolve().parents[1] / "docs" / "tables" / "learned_sd.md"
ROWS, NEW_ROWS = 200, 2_000
PREDICTORS = (2, 5, 10, 20, 50, 100, 250)
# The sd of the true log-odds, and whether a single predictor has all the effect.
EFFECTS = {
    "Weak": (0.5, False),
    "Moderate": (1.5, False),
    "Strong": (4, False),
    "Overwhelming": (10, False),
    "One strong": (4, True),
}


def gain(predictors, spread, single, rng):
    """The default's mean log loss on new rows, less that with a learned sd."""
    beta = np.eye(predictors)[0] if single else rng.normal(size=predictors)
    beta *= spread / np.linalg.norm(beta)
    x, new = rng.normal(size=(ROWS, predictors)), rng.normal(size=(NEW_ROWS, predictors))
    model = pr.Model.from_arrays(x, rng.random(ROWS) < pr.sigmoid(x @ beta))
    truth = pr.sigmoid(new @ beta)

    def loss(prior):
        intercept, *slopes = model.map(prior).coefficients()["estimate"]
        logits = intercept + new @ slopes
        return -np.mean(truth * logits + special.log_expit(-logits))

    return loss(None) - loss(pr.ScaledNormal(sd="learn"))


def main(data_sets=20):
    lines = [
        f"| Predictors | For each event | {' | '.join(EFFECTS)} |",
        "|--:" * (2 + len(EFFECTS)) + "|",
    ]
    for predictors in PREDICTORS:
        rng, cells = np.random.default_rng(predictors), []
        for effects in EFFECTS.values():
            gains = 100 * np.array([gain(predictors, *effects, rng) for _ in range(data_sets)])
            cells.append(f"{gains.mean():z.1f} ± {gains.std(ddof=1) / np.sqrt(data_sets):.1f}")
        lines.append(f"| {predictors} | {2 * predictors / ROWS:g} | {' | '.join(cells)} |")
        print(lines[-1], flush=True)
    lines += [
        "",
        "How much lower the MAP's log loss on 100 new rows is with a learned sd than with the "
        "default prior. Above 0, the learned sd predicts better; tossing a coin loses 69. There "
        f"are {ROWS} rows, about half of them events. The true log-odds have an sd of 0.5 (weak), "
        "1.5 (moderate), 4 (strong) or 10 (overwhelming), which all the predictors share but in "
        f"the last column. ± is the Monte Carlo standard error over {data_sets} data sets.",
    ]
    TABLE.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
