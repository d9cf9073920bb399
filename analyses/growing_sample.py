"""The MLE, the MAP and the posterior as the sample grows from 20 rows to 20,000."""

import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import probreg as pr

FIGURE = Path(__file__).parents[1] / "docs" / "figures" / "growing_sample.png"
BETA = np.array([-0.5, 1.5, -1.0, 0.5, 0.0, 0.0])
# Small samples vary most, and cost least.
REPEATS = {20: 40, 50: 30, 200: 15, 2_000: 8, 20_000: 5}
LOOKS = {"MLE": ("#0072B2", "o-"), "MAP": ("#D55E00", "s--"), "Posterior": ("#009E73", "D:")}
rng = np.random.default_rng(0)


def simulate(rows):
    x = rng.normal(size=(rows, len(BETA) - 1))
    p = pr.sigmoid(BETA[0] + x @ BETA[1:])
    return x, (rng.random(rows) < p).astype(int), p


x_test, _, p_test = simulate(2_000)


def log_loss(p):
    """On held-out rows, averaged over their outcomes, whose true probabilities are known."""
    return -np.mean(p_test * np.log(p[1]) + (1 - p_test) * np.log(p[0]))


def score(fit):
    estimates = fit.coefficients().estimate.to_numpy()
    if not np.isfinite(estimates).all():
        return np.inf, np.inf
    with np.errstate(divide="ignore"):
        return np.sqrt(np.mean((estimates - BETA) ** 2)), log_loss(fit.predict_proba(x_test))


records = []
for rows, repeats in REPEATS.items():
    for seed in range(repeats):
        model = pr.Model.from_arrays(*simulate(rows)[:2])
        with warnings.catch_warnings(action="ignore", category=pr.SeparationWarning):
            fits = [model.mle(), model.map(), model.posterior(seed=seed, progress=False)]
        records += [(rows, name, *score(fit)) for name, fit in zip(LOOKS, fits, strict=True)]
results = pd.DataFrame(records, columns=["rows", "fit", "error", "log loss"])
medians = results.groupby(["rows", "fit"]).median().unstack()
best = log_loss([1 - p_test, p_test])
print(medians.round(3), f"Log loss of the true model: {best:.3f}", sep="\n")
print(
    "InputRows with no finite MLE:", results[np.isinf(results.error)].rows.value_counts().to_dict()
)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for name, (colour, line) in LOOKS.items():
    left.loglog(medians["error", name], line, color=colour, label=name)
    right.loglog(medians["log loss", name] - best, line, color=colour)
left.set_ylabel("Root mean square error of the coefficients")
right.set_ylabel("Held-out log loss above the true model's")
for ax in (left, right):
    ax.set_xticks(list(REPEATS), [f"{rows:,}" for rows in REPEATS])
    ax.set_xlabel("Training rows")
    ax.yaxis.set_major_formatter("{x:g}")
    ax.minorticks_off()
left.set_yticks([0.02, 0.05, 0.1, 0.2, 0.5, 1, 2])
left.legend(title="Median over samples")
figure.savefig(FIGURE, dpi=100)
