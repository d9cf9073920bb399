"""A cubic logistic curve against a straight one, with 95% bands."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import probreg as pr

FIGURE = Path(__file__).parents[1] / "docs" / "figures" / "cubic_against_straight.png"
rng = np.random.default_rng(0)


def truth(x):
    return pr.sigmoid(0.5 * x**3 - 1.5 * x)


def simulate(rows):
    x = rng.uniform(-3, 3, rows)
    return pd.DataFrame({"x": x, "y": (rng.random(rows) < truth(x)).astype(int)})


train, test, grid = simulate(400), simulate(20_000), pd.DataFrame({"x": np.linspace(-3, 3, 201)})
shares = train.groupby(pd.qcut(train.x, 16), observed=True).mean()

figure, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
for ax, formula in zip(axes, ("y ~ x", "y ~ poly(x, 3)"), strict=True):
    fit = pr.Model(formula, train).mle()
    band = fit.predict_interval(grid).query("outcome == 1")
    ax.plot(grid.x, band.probability, color="#0072B2", label="Maximum likelihood")
    ax.fill_between(grid.x, band.lower, band.upper, color="#0072B2", alpha=0.2, label="95% band")
    ax.plot(grid.x, truth(grid.x), "--", color="black", label="True curve")
    ax.plot(shares.x, shares.y, "o", color="#D55E00", label="Share of events in 25 rows")
    ax.set_xlabel("x")
    ax.set_title(formula, loc="left")
    covered = pd.Series(truth(grid.x).to_numpy(), band.index).between(band.lower, band.upper)
    print(
        f"{formula}: AIC {fit.aic:.1f}, held-out log loss {fit.evaluate(test).log_loss:.3f}, "
        f"band holds the true curve over {covered.mean():.0%} of the range"
    )
axes[0].set_ylabel("Probability of the event")
figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
figure.savefig(FIGURE, dpi=100)
