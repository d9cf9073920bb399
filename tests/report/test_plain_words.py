"""A journal's reader sees no advice about Python, and a trial's event is not called 1."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import probreg as pr

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=90), "z": RNG.normal(size=90), "n": 20})
DATA["dead"] = RNG.binomial(20, RNG.uniform(size=90))
DATA["y"] = RNG.random(90) < 0.4
TRIALS = pr.Model("dead ~ x", DATA, trials="n")
WIDE = pr.Model("y ~ x * z * dead", DATA.head(12))


def flat(shown):
    return " ".join(str(shown).split())


def pooled_spline():
    copies = [DATA.assign(x=DATA.x.mask(DATA.index < 9, fill)) for fill in (-0.5, 0.7)]
    return pr.pool([pr.Model("y ~ bs(x, df=4) + z", each).mle() for each in copies])


@pytest.mark.parametrize(
    ("make", "finding", "advice"),
    [
        (TRIALS.mle, "times as wide.", "mle(robust=True)"),
        (pr.Model("I(x > 0) ~ x", DATA).map, "poor stand-in for it.", "posterior()"),
        (pooled_spline, "cannot be pooled", "in the formula"),
        (pr.Model("y ~ x + (1 | g)", DATA.assign(g=DATA.index % 3)).mle, "groups vary.", "C(g)"),
        (lambda: WIDE.map(pr.ScaledNormal(sd="learn")), "sd may be.", "For intervals"),
        (lambda: TRIALS.posterior(draws=20, seed=1), "interval needs 400.", "more draws"),
        (lambda: TRIALS.gradient_descent(epochs=1), "gives no intervals.", "more epochs"),
    ],
)
def test_a_footnote_keeps_a_finding_and_leaves_its_advice_to_the_summary(make, finding, advice):
    with warnings.catch_warnings(action="ignore", category=pr.ProbregWarning):
        fit = make()
        summary, table = flat(fit), flat(fit.paper_table())
    assert advice in summary
    assert finding in table and advice not in table and "()" not in table


def test_a_prior_that_some_fits_share_is_stated_once():
    model = pr.Model("y ~ x", DATA)
    fits = pr.compare(a=model.map(), b=model.map(pr.ScaledNormal(1)), c=model.map())
    table = flat(fits.paper_table())
    assert table.count("Normal(0, sd 2.5)") == 1
    assert "a and c: The prior on the log-odds scale was Normal(0, sd 2.5)" in table
    assert "b: The prior on the log-odds scale was Normal(0, sd 1)" in table


def test_scores_of_trials_name_the_event():
    scores = TRIALS.mle().evaluate()
    assert "for the event 'a trial counted in dead'" in flat(scores)
    assert "Observed \\ predicted no event event" in flat(scores)
    for plot in (scores.plot_roc, scores.plot_calibration, scores.plot_decision_curve):
        assert plot().axes[0].get_title().endswith("Event: a trial counted in dead")
    assert {"event", "no event"} < {t.get_text() for t in scores.plot_confusion().findobj(Text)}
    plt.close("all")


def test_a_predictive_check_of_trials_names_the_event():
    check = TRIALS.posterior(seed=1).predictive_check(seed=1)
    assert "event 1,800" in flat(check)
    assert list(check.table["outcome"]) == [0, 1]
