"""Choices against xlogit, and one large matched set against statsmodels, with standard errors."""

import numpy as np
import pandas as pd
from statsmodels.discrete.conditional_models import ConditionalLogit
from xlogit import MultinomialLogit

import probreg as pr
from analyses.bench.timing import against, duration, timed


def choices(choosers, alternatives=4, columns=8):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(choosers, alternatives, columns))
    utility = x @ rng.normal(0, 0.5, columns) + rng.gumbel(size=x.shape[:2])
    frame = pd.DataFrame(x.reshape(-1, columns)).add_prefix("x")
    frame["chosen"] = (utility == utility.max(axis=1, keepdims=True)).ravel().astype(int)
    frame["chooser"], frame["option"] = np.divmod(np.arange(len(frame)), alternatives)
    return frame


def one_set(rows, cases):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 3))
    liability = x @ [1, 0.5, 0] + rng.logistic(size=rows)
    return x, (liability >= np.sort(liability)[-cases]).astype(int), np.zeros(rows, dtype=int)


def with_errors(model):
    return model.mle().coefficients()[["estimate", "std_error"]].to_numpy().T


def gap(ours, theirs):
    """Between the estimates, in standard errors."""
    return np.abs((ours[0] - theirs[0]) / ours[1]).max()


def against_xlogit(frame):
    names = list(frame.filter(like="x"))

    def ours():
        return with_errors(pr.Model("chosen ~ " + " + ".join(names), frame, sets="chooser"))

    def xlogit():
        peer = MultinomialLogit()
        peer.fit(frame[names], frame.chosen, names, frame.option, frame.chooser, verbose=0)
        return peer.coeff_, peer.stderr

    return against(f"Choices, {len(frame):,} rows", ours, {"xlogit": xlogit}, gap, 0.05)


def against_statsmodels(x, y, sets):
    def statsmodels():
        fit = ConditionalLogit(y, x, groups=sets).fit(disp=False)
        return fit.params, fit.bse

    return against(
        f"One matched set of {len(y):,} rows with {y.sum()} cases",
        lambda: with_errors(pr.Model.from_arrays(x, y, sets=sets)),
        {"statsmodels": statsmodels},
        gap,
        0.05,
    )


def rows():
    yield against_xlogit(choices(50_000))
    yield against_statsmodels(*one_set(200, 60))
    # No peer here can fit this one: statsmodels' recursion is too deep.
    x, y, sets = one_set(1_000, 300)
    seconds = timed(lambda: with_errors(pr.Model.from_arrays(x, y, sets=sets))).seconds
    yield "One matched set of 1,000 rows with 300 cases", duration(seconds), "", "", ""
