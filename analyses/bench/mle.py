"""Maximum likelihood against statsmodels, scikit-learn and glum."""

import functools
import tracemalloc

import numpy as np
import statsmodels.api as sm
import statsmodels.formula.api as smf
from glum import GeneralizedLinearRegressor
from sklearn.linear_model import LogisticRegression

import probreg as pr
from analyses.bench import workloads
from analyses.bench.timing import against, figure

AGREEMENT = 0.01


def gap_in_errors(table, estimates):
    return np.abs((table.estimate - np.ravel(estimates)) / table.std_error).max()


def statsmodels(x, y):
    model = (sm.Logit if y.max() == 1 else sm.MNLogit)(y, sm.add_constant(x), check_rank=False)
    return model.fit(disp=False).params.T


def contrasts(classifier):
    weights = np.column_stack([classifier.intercept_, classifier.coef_])
    return weights if len(weights) == 1 else weights[1:] - weights[0]


def scikit_learn(x, y, tolerance):
    return contrasts(LogisticRegression(alpha=0, solver="newton-cholesky", tol=tolerance).fit(x, y))


def glum(x, y):
    fit = GeneralizedLinearRegressor(family="binomial", alpha=0, solver="irls-ls").fit(x, y)
    return np.append(fit.intercept_, fit.coef_)


def from_arrays(work, x, y):
    peers = {
        "statsmodels": lambda: statsmodels(x, y),
        "scikit-learn": lambda: scikit_learn(x, y, 1e-4),
        "scikit-learn, tol=1e-6": lambda: scikit_learn(x, y, 1e-6),
    }
    if y.max() == 1:
        peers["glum"] = lambda: glum(x, y)
    ours = functools.partial(fit_arrays, x, y)
    return against(work, ours, peers, gap_in_errors, AGREEMENT, budget=4)


def fit_arrays(x, y):
    return pr.Model.from_arrays(x, y).mle().coefficients()


def by_formula(work, frame, formula):
    model = smf.logit if frame.y.max() == 1 else smf.mnlogit

    def gap(table, params):
        return gap_in_errors(table, params.loc[table.term.unique()].T)

    return against(
        work,
        lambda: pr.Model(formula, frame).mle().coefficients(),
        {"statsmodels": lambda: model(formula, frame).fit(disp=False).params},
        gap,
        AGREEMENT,
    )


def rows():
    x, y = workloads.arrays(1_000_000, 42, 2, factors=(4, 6))
    yield from_arrays("MLE from arrays, 2 classes, 1,000,000 × 50", x, y)
    tracemalloc.start()
    fit_arrays(x, y)
    share = tracemalloc.get_traced_memory()[1] / x.nbytes
    tracemalloc.stop()
    yield "Memory that this MLE allocates", f"{figure(100 * share)}% of X", "", "", ""
    x, y = workloads.arrays(200_000, 22, 8, factors=(4, 6), rarity=0.3)
    yield from_arrays("MLE from arrays, 8 classes, 200,000 × 30", x, y)
    yield by_formula("MLE by formula, 2 classes, anes96", *workloads.election("vote"))
    yield by_formula("MLE by formula, 7 classes, anes96", *workloads.election("PID"))
    for classes in (2, 4):
        data = workloads.simulated(1_000, 5, classes, factors=(3, 5))
        yield by_formula(f"MLE by formula, {classes} classes, 1,000 × 11", *data)
