"""The optimism bootstrap, against the loop that an analyst would write with statsmodels."""

import numpy as np
import statsmodels.api as sm
from scipy import special
from sklearn.metrics import roc_auc_score

import probreg as pr
from analyses.bench import workloads
from analyses.bench.timing import against

SAMPLES, SEED = 200, 1


def loop(frame):
    """The corrected AUC alone, on plain arrays, from the samples that probreg draws."""
    x, y = sm.add_constant(frame.drop(columns="y").to_numpy(float)), frame.y.to_numpy(float)
    rng, gaps = np.random.default_rng(SEED), []
    for _ in range(SAMPLES):
        rows = rng.integers(len(y), size=len(y))
        p = special.expit(x @ sm.Logit(y[rows], x[rows]).fit(disp=False).params)
        gaps.append(roc_auc_score(y[rows], p[rows]) - roc_auc_score(y, p))
    return roc_auc_score(y, sm.Logit(y, x).fit(disp=False).predict()) - np.mean(gaps)


def rows():
    frame, formula = workloads.simulated(5_000, 20, 2)
    yield against(
        f"{SAMPLES} bootstrap refits and their scores, 5,000 × 20",
        lambda: pr.Model(formula, frame).mle().cross_validate(bootstrap=SAMPLES, seed=SEED).auc,
        {"statsmodels loop": lambda: loop(frame)},
        lambda ours, theirs: abs(ours - theirs),
        1e-6,
    )
