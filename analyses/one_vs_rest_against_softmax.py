"""How far one-vs-rest probabilities are from summing to 1, and what that costs in log loss."""

from pathlib import Path

import numpy as np
import pandas as pd
from statsmodels.datasets import anes96

import probreg as pr

TABLE = Path(__file__).parents[1] / "docs" / "tables" / "one_vs_rest_against_softmax.md"
FOLDS = 10

rng = np.random.default_rng(0)
x = rng.normal(size=3000)
logits = np.column_stack([-3 * x, np.ones_like(x), 3 * x])
cases = {
    "anes96, 7 classes": (
        "PID ~ selfLR + age + educ + income",
        anes96.load_pandas().data.astype({"PID": int}),
    ),
    "Simulated, 3 classes in a row": (
        "y ~ x",
        pd.DataFrame({"x": x, "y": (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)}),
    ),
}


def held_out(formula, frame):
    """For each row, from fits that did not see it: the raw sum, and the two log losses."""
    folds, parts = rng.permutation(len(frame)) % FOLDS, []
    for fold in range(FOLDS):
        model, test = pr.Model(formula, frame[folds != fold]), frame[folds == fold]
        rest, observed = model.one_vs_rest(), pd.get_dummies(test[formula.split()[0]])
        part = {"sum": rest.predict_proba(test, normalize=False).sum(axis=1)}
        for name, fit in {"softmax": model.mle(), "rest": rest}.items():
            part[name] = -np.log((fit.predict_proba(test) * observed).sum(axis=1))
        parts.append(pd.DataFrame(part))
    return pd.concat(parts)


lines = [
    "| Data | Raw sums | Mean distance from 1 | Softmax log loss | One-vs-rest log loss "
    "| Cost ± standard error |",
    "|---|--:|--:|--:|--:|--:|",
]
for name, (formula, frame) in cases.items():
    rows = held_out(formula, frame)
    sums, cost = rows["sum"], rows["rest"] - rows["softmax"]
    lines.append(
        f"| {name} | {sums.min():.2f} to {sums.max():.2f} | {(sums - 1).abs().mean():.3f} "
        f"| {rows['softmax'].mean():.3f} | {rows['rest'].mean():.3f} "
        f"| {cost.mean():.3f} ± {cost.sem():.3f} |"
    )
TABLE.write_text("\n".join(lines) + "\n", encoding="utf-8")
print(*lines, sep="\n")
