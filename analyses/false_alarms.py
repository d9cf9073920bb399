"""How often diagnose() warns: on data drawn from the fitted model, and with one fault put in.

Run: python analyses/false_alarms.py [data sets]
"""

import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import probreg as pr

TABLE = Path(__file__).resolve().parents[1] / "docs" / "tables" / "false_alarms.md"
FORMULA = "y ~ a + b + exposed"
OPTIONS = {
    "Trials": {"trials": "n"},
    "Ordered": {"ordinal": True},
    "Sets of four": {"sets": "set"},
    "Sampling weights": {"sampling_weights": "w"},
}
HEALTHY = [
    *(("Two classes", rows) for rows in (100, 500, 5000)),
    ("Rare events", 2000),
    ("Skewed predictor", 500),
    ("Sampling weights", 500),
    ("Three classes", 300),
    ("Ordered", 300),
    ("Trials", 12),
    ("Trials", 200),
    ("Sets of four", 400),
    ("Groups of 20", 600),
    ("Two classes, by map()", 300),
    ("Two classes, by posterior()", 300),
]
FAULTY = [
    ("Two classes", 500, "One value recorded as 99", "Influential rows"),
    ("Two classes", 500, "Predictors correlated at 0.97", "Collinearity"),
    ("Trials", 40, "Logits vary, with an sd of 0.5", "Overdispersion"),
    ("Ordered", 600, "A slope of 0.5 at one cut and 1.5 at the other", "Proportional odds"),
]


def simulate(kind, rows, rng, check=None):
    """With `check`, the data have the fault that it looks for."""
    (a, b), exposed = rng.normal(size=(2, rows)), rng.permutation(rows) < 0.4 * rows
    correlation = 0.97 if check == "Collinearity" else 0.4
    b = correlation * a + (1 - correlation**2) ** 0.5 * b
    b = np.exp(b) if kind == "Skewed predictor" else b
    logit = 0.8 * a - 0.4 * b + 0.5 * exposed - (4 if kind == "Rare events" else 0.5)
    if kind == "Groups of 20":
        logit += rng.normal(size=rows // 20).repeat(20)
    latent, n = logit + rng.logistic(size=rows), rng.integers(10, 60, rows)
    y = 1 * (latent > 0)
    if kind == "Trials":
        extra = rng.normal(0, 0.5 * (check == "Overdispersion"), rows)
        y = rng.binomial(n, pr.sigmoid(logit + extra))
    elif kind == "Ordered":
        y = (latent > -0.5) + 1 * (latent + exposed * (check == "Proportional odds") > 1.5)
    elif kind == "Three classes":
        y = (np.stack([0 * a, logit, 0.5 * b]) + rng.gumbel(size=(3, rows))).argmax(axis=0)
    elif kind == "Sets of four":
        utility = (logit + rng.gumbel(size=rows)).reshape(-1, 4)
        y = 1 * (utility == utility.max(axis=1, keepdims=True)).ravel()
    if check == "Influential rows":
        a[y.argmin()] = 99
    columns = {"y": y, "a": a, "b": b, "exposed": 1 * exposed, "n": n}
    columns["group"] = np.arange(rows) // 20
    return pd.DataFrame(columns | {"set": np.arange(rows) // 4, "w": rng.lognormal(0, 0.6, rows)})


def warnings_of(kind, rows, count, check=None):
    """For each data set, the checks that warned."""
    rng, formula = np.random.default_rng(rows), FORMULA + " + (1 | group)" * ("Groups" in kind)
    for seed in range(count):
        model = pr.Model(formula, simulate(kind, rows, rng, check), **OPTIONS.get(kind, {}))
        if "posterior()" in kind:
            fit = model.posterior(seed=seed)
        else:
            fit = model.map() if "map()" in kind else model.mle()
        yield {each.check for each in fit.diagnose().checks if each.verdict == "Warning"}


def main(count=200):
    warnings.simplefilter("ignore", pr.ProbregWarning)
    lines = ["| Healthy data | Rows | Any warning | From |", "|---|--:|--:|---|"]
    for kind, rows in HEALTHY:
        found = list(warnings_of(kind, rows, count // (5 if "posterior()" in kind else 1)))
        each = Counter(check for checks in found for check in sorted(checks))
        causes = ", ".join(f"{check} ({times})" for check, times in each.most_common())
        lines.append(f"| {kind} | {rows:,} | {sum(map(bool, found))} of {len(found)} | {causes} |")
    lines += ["", "| Fault | Rows | Check | Found |", "|---|--:|---|--:|"]
    for kind, rows, fault, check in FAULTY:
        found = sum(check in checks for checks in warnings_of(kind, rows, count // 4, check))
        lines.append(f"| {fault} | {rows:,} | {check} | {found} of {count // 4} |")
    print(*lines, sep="\n")
    TABLE.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
