"""The optimism bootstrap, against the loop that an analyst would write with statsmodels."""

import numpy as np
import statsmodels.api as sm
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

import probreg as pr
from analyses.bench import workloads
from analyses.bench.timing import against

SAMPLES, SEED = 200, 1


# At this size, BLAS threads slow statsmodels down several times.
@threadpool_limits.wrap(1)
def loop(frame):
    """The corrected AUC and calibration slope, on plain arrays, from probreg's own samples."""
    x, y = sm.add_constant(frame.drop(columns="y").to_numpy(float)), frame.y.to_numpy(float)
    rng, gaps = np.random.default_rng(SEED), []
    for _ in range(SAMPLES):
        rows = rng.integers(len(y), size=len(y))
        logits = x @ sm.Logit(y[rows], x[rows]).fit(disp=False).params
        # On a fit's own sample, the slope is 1.
        slope = sm.Logit(y, sm.add_constant(logits)).fit(disp=False).params[1]
        gaps.append([roc_auc_score(y[rows], logits[rows]) - roc_auc_score(y, logits), 1 - slope])
    apparent = roc_auc_score(y, sm.Logit(y, x).fit(disp=False).predict())
    return np.array([apparent, 1]) - np.mean(gaps, axis=0)


def corrected(formula, frame):
    scores = pr.Model(formula, frame).mle().cross_validate(bootstrap=SAMPLES, seed=SEED)
    return np.array([scores.auc, scores.calibration_slope])


def rows():
    frame, formula = workloads.simulated(5_000, 20, 2)
    yield against(
        f"{SAMPLES} bootstrap refits and their scores, 5,000 × 20",
        lambda: corrected(formula, frame),
        {"statsmodels loop": lambda: loop(frame)},
        lambda ours, theirs: np.abs(ours - theirs).max(),
        1e-6,
    )
