"""The footnote of a survey's table describes what the table shows."""

import numpy as np
import pandas as pd

import probreg as pr


def footnote(formula, **options):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=200), "k": rng.integers(3, size=200)})
    frame = frame.assign(y=frame["k"] > 0, w=rng.uniform(1, 3, 200), psu=np.arange(200) % 20)
    fit = pr.Model(formula, frame, survey=pr.Survey("w", psu="psu"), **options).mle()
    return " ".join(str(fit.paper_table()).split())


def test_the_test_is_named_before_its_df():
    assert "(Wald F test, with 19 denominator df)" in footnote("y ~ x")


def test_percentages_are_mentioned_only_if_shown():
    assert "Counts are unweighted, and percentages weighted." in footnote("y ~ x")
    assert "Counts are unweighted." in footnote("k ~ x", ordinal=[0, 1, 2])
