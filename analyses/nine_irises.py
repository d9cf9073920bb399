"""Nine separable irises: gradient descent never settles, and a prior gives an answer."""

import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap

import probreg as pr

FIGURE = Path(__file__).parents[1] / "docs" / "figures" / "nine_irises.png"
COLOURS, MARKERS = ["#0072B2", "#D55E00", "#009E73"], "osD"

irises = pd.DataFrame(
    {
        "length": [1.5, 1.4, 1.6, 4.7, 3.3, 4.6, 5.6, 5.1, 5.6],
        "width": [0.2, 0.2, 0.2, 1.6, 1.1, 1.3, 2.2, 1.5, 1.4],
        "species": np.repeat([0, 1, 2], 3),
    }
)
model = pr.Model("species ~ length + width", irises)

# Every fit without a prior warns that the classes are separated.
with warnings.catch_warnings(action="ignore", category=pr.SeparationWarning):
    runs = {
        epochs: model.gradient_descent(learning_rate=0.01, epochs=epochs, standardize=False)
        for epochs in (30, 300, 3_000, 30_000, 300_000)
    }
    print(model.mle().coefficients()[["outcome", "term", "estimate"]].to_string(index=False))
sizes = {epochs: np.linalg.norm(fit.weights) for epochs, fit in runs.items()}
for epochs, fit in runs.items():
    print(
        f"{epochs:,} epochs: loss {fit.losses[0]:.4f} to {fit.losses[-1]:.4f}, length of weights "
        f"{sizes[epochs]:.1f}, {(fit.predict() == irises.species).sum()} of 9 right"
    )

figure, axes = plt.subplot_mosaic("AAABBB;CCDDEE", figsize=(10, 6.2), layout="constrained")
runs[3_000].plot_losses(ax=axes["A"])
axes["A"].set_title("3,000 epochs at rate 0.01", loc="left")
axes["B"].semilogx(list(sizes), list(sizes.values()), "o-", color=COLOURS[0])
axes["B"].set(xlabel="Epochs completed", ylabel="Length of the weights")
axes["B"].set_title("The weights never settle", loc="left")

length, width = np.meshgrid(np.linspace(0.8, 6.4, 240), np.linspace(0, 2.6, 160))
grid = pd.DataFrame({"length": length.ravel(), "width": width.ravel()})
fits = {"3,000 epochs": runs[3_000], "MAP": model.map(), "Posterior": model.posterior(seed=1)}
for panel, (name, fit) in zip("CDE", fits.items(), strict=True):
    ax, p = axes[panel], fit.predict_proba(grid).to_numpy().reshape(*length.shape, 3)
    ax.pcolormesh(length, width, p.argmax(axis=2), cmap=ListedColormap(COLOURS), alpha=0.2)
    lines = ax.contour(length, width, p.max(axis=2), [0.6, 0.75], colors="#595959", linewidths=0.7)
    ax.clabel(lines, fontsize=8)
    for species, rows in irises.groupby("species"):
        look = {"color": COLOURS[species], "marker": MARKERS[species], "edgecolor": "white"}
        ax.scatter(rows.length, rows.width, s=50, label=f"Class {species}", zorder=3, **look)
    right = (fit.predict() == irises.species).sum()
    ax.set(xlabel="Petal length (cm)", ylabel="Petal width (cm)" if panel == "C" else "")
    ax.set_title(f"{name}: {right} of 9 right", loc="left")
    print(f"{name}: {right} of 9 right, log loss {fit.evaluate().log_loss:.3f}")
figure.legend(*axes["C"].get_legend_handles_labels(), loc="outside lower center", ncols=3)
for name in ("MAP", "Posterior"):
    slopes = fits[name].coefficients().query("term == 'length'").iloc[:, :6]
    print(name, slopes.round(2).to_string(index=False), sep="\n")
figure.savefig(FIGURE, dpi=100)
