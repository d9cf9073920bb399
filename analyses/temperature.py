"""Entropy and calibration of an overconfident classifier as its temperature varies."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats
from sklearn.datasets import load_digits

import probreg as pr

FIGURE = Path(__file__).parents[1] / "docs" / "figures" / "temperature.png"
COLOURS = ["#0072B2", "#D55E00", "#009E73"]

pixels, digits = load_digits(return_X_y=True)
train, tune, test = np.split(np.random.default_rng(0).permutation(len(digits)), [300, 900])
# A prior this wide lets 300 images be fitted almost perfectly.
fit = pr.Model.from_arrays(pixels[train], digits[train]).map(pr.ScaledNormal(25))


def measure(rows, temperature):
    """Scores, and mean confidence and accuracy in ten equal groups by confidence."""
    p = fit.predict_proba(pixels[rows], temperature=temperature).to_numpy()
    each = pd.DataFrame({"confidence": p.max(axis=1), "right": p.argmax(axis=1) == digits[rows]})
    groups = each.groupby(pd.qcut(each.confidence.rank(method="first"), 10), observed=True).mean()
    scores = {
        "entropy": stats.entropy(p, axis=1).mean(),
        "log loss": -np.log(p[np.arange(len(p)), digits[rows]]).mean(),
        "calibration error": (groups.confidence - groups.right).abs().mean(),
        "accuracy": each.right.mean(),
    }
    return scores, groups


temperatures = np.geomspace(0.5, 16, 51)
best = min(temperatures, key=lambda each: measure(tune, each)[0]["log loss"])
curves = pd.DataFrame([measure(test, each)[0] for each in temperatures], temperatures)

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(10, 3.5), layout="constrained")
left.plot(curves["entropy"], color="black", label="Mean entropy")
left.plot(curves["log loss"], "--", color="black", label="Log loss")
left.set_ylabel("Nats")
middle.plot(curves["calibration error"], color="black")
middle.set_ylabel("Calibration error")
for ax in (left, middle):
    ax.set(xscale="log", xlabel="Temperature", ylim=0)
    ax.set_xticks([0.5, 1, 2, 4, 8, 16], ["0.5", "1", "2", "4", "8", "16"])
    ax.minorticks_off()
right.plot([0, 1], [0, 1], color="#BBBBBB", linewidth=1)
for temperature, colour, marker in zip((1, best, 8), COLOURS, "osD", strict=True):
    scores, groups = measure(test, temperature)
    print(f"T = {temperature:.2f}:", ", ".join(f"{k} {v:.3f}" for k, v in scores.items()))
    look = {"color": colour, "marker": marker, "markersize": 4}
    right.plot(groups.confidence, groups.right, label=f"T = {temperature:.2g}", **look)
    for ax, name in ((left, "entropy"), (left, "log loss"), (middle, "calibration error")):
        ax.plot(temperature, scores[name], color=colour, marker=marker)
right.set(xlabel="Probability of the predicted digit", ylabel="Share right")
right.set(xlim=(0.2, 1.02), ylim=(0.2, 1.02))
left.legend()
right.legend(loc="lower right")
figure.savefig(FIGURE, dpi=100)
