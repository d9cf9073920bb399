"""Where the order of an outcome's labels comes from, for sets and for ordered outcomes."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import probreg as pr


def pairs(case, control):
    """The case alone is exposed in 12 pairs and the control alone in 4: an odds ratio of 3."""
    exposed = [1, 0] * 12 + [0, 1] * 4
    return pd.DataFrame({"y": [case, control] * 16, "x": exposed, "pair": np.arange(32) // 2})


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize("labels", [("case", "control"), ("chosen", "not chosen")])
def test_the_alphabet_does_not_choose_the_cases(labels, dtype):
    frame = pairs(*labels).astype({"y": dtype})
    with pytest.raises(pr.DataError, match="which is a set's case.*reference="):
        pr.Model("y ~ x", frame, sets="pair")
    fit = pr.Model("y ~ x", frame, sets="pair", reference=labels[1]).mle()
    assert_allclose(fit.odds_ratios().odds_ratio, 3)
    assert_allclose(fit.paper_table(crude=True).frame.crude_odds_ratio.iloc[-1], 3)
    assert fit.cross_validate(folds=16, seed=1).accuracy == pytest.approx(12 / 16)


def test_plain_and_declared_cases_need_no_reference():
    declared = pairs("case", "control").astype({"y": pd.CategoricalDtype(["control", "case"])})
    for frame in (pairs("Yes", "No"), pairs(True, False), declared):
        assert_allclose(pr.Model("y ~ x", frame, sets="pair").mle().odds_ratios().odds_ratio, 3)


@pytest.mark.parametrize("source", ["stata", "enum"])
def test_value_labels_and_enums_declare_an_order(source, tmp_path):
    """The odds of being above the cuts are 1 and 1/4 at x = 0, and four times that at x = 1."""
    scale = ["low", "medium", "high"]
    codes = np.repeat([0, 1, 2, 0, 1, 2], [5, 3, 2, 2, 3, 5])
    frame = pd.DataFrame({"y": codes, "x": np.arange(20) // 10})
    if source == "stata":
        labels = {"y": dict(enumerate(scale))}
        frame.to_stata(tmp_path / "a.dta", value_labels=labels, write_index=False)
        frame = pr.read(tmp_path / "a.dta")
    else:
        y = pl.Series([scale[code] for code in codes], dtype=pl.Enum(scale))
        frame = pl.DataFrame({"y": y, "x": frame.x.to_numpy()})
    fit = pr.Model("y ~ x", frame, ordinal=True).mle()
    assert list(fit.classes) == scale
    assert_allclose(fit.odds_ratios().odds_ratio, 4, rtol=1e-6)
