import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from cases import simulated, two_by_two
from scipy import stats

import probreg as pr


def words(printed):
    return " ".join(str(printed).split())


def test_the_table_stacks_each_fits_odds_ratios():
    model = pr.Model("y ~ age + region", simulated(classes=3))
    comparison = pr.compare(model.mle(), model.mle(robust=True), shrunk=model.map())
    assert list(comparison) == ["mle", "mle 2", "shrunk"]
    table = comparison.table
    assert list(table) == ["method", "outcome", "term", "odds_ratio", "lower", "upper"]
    for name, part in table.groupby("method"):
        part = part.drop(columns="method").reset_index(drop=True)
        pd.testing.assert_frame_equal(part, comparison[name].odds_ratios())
    assert "robust (HC0)" in words(comparison)
    with pytest.raises(KeyError, match="Did you mean 'shrunk'"):
        comparison["shrink"]


@pytest.mark.parametrize("classes", [2, 4])
def test_another_reference_is_shown_against_the_first(classes):
    data = simulated(classes=classes)
    first = pr.Model("y ~ age + smoker", data).mle()
    other = pr.Model("y ~ age + smoker", data, reference=classes - 1).mle()
    comparison = pr.compare(a=first, b=other)
    a, b = (
        part.iloc[:, 1:].reset_index(drop=True) for _, part in comparison.table.groupby("method")
    )
    pd.testing.assert_frame_equal(a, b, rtol=1e-6)
    rows = [line.split("|") for line in comparison.to_markdown().splitlines() if "| smoker" in line]
    assert len(rows) == classes - 1
    assert all(cells[2] == cells[3] for cells in rows)
    assert f"b was fitted with {classes - 1} as the reference" in words(comparison)


def test_fits_that_do_not_line_up_are_refused():
    data = simulated()
    fit = pr.Model("y ~ region", data).mle()
    with pytest.raises(pr.DataError, match="do not line up"):
        pr.compare(fit, pr.Model("y ~ region", simulated(classes=3)).mle())
    with pytest.raises(pr.DataError, match="baseline of region is 'east'"):
        pr.compare(fit, pr.Model("y ~ region", data[data.region != "east"]).mle())
    with pytest.raises(pr.DataError, match="not a list"):
        pr.compare([fit, fit])
    with pytest.raises(pr.DataError, match="nothing to compare"):
        pr.compare()


def test_formulas_are_ranked_by_aic_only_on_the_same_rows():
    data, formulas = simulated(), {"small": "y ~ age", "large": "y ~ age + dose + region"}
    aic = {name: smf.logit(each, data).fit(disp=0).aic for name, each in formulas.items()}
    printed = words(pr.compare(**{n: pr.Model(each, data).mle() for n, each in formulas.items()}))
    assert f"AIC {aic['small']:.1f} {aic['large']:.1f}" in printed
    assert f"{min(aic, key=aic.get)} has the lowest AIC" in printed

    data.loc[0, "dose"] = np.nan
    printed = words(pr.compare(**{n: pr.Model(each, data).mle() for n, each in formulas.items()}))
    assert "not ranked" in printed
    assert "lowest" not in printed
    assert f"{aic['small']:.1f}" not in printed


def test_posteriors_show_loo_and_print_the_same_once_loaded(tmp_path):
    data = simulated(150)
    fits = [pr.Model(f"y ~ {x}", data).posterior(seed=1) for x in ("age", "dose + smoker")]
    comparison = pr.compare(*fits)
    assert all(f"{fit.loo().elpd:.1f} (" in words(comparison) for fit in fits)
    assert "highest LOO" in words(comparison)
    assert "the SE of the difference" in words(comparison)
    comparison.save(tmp_path / "both")
    assert str(pr.load(tmp_path / "both")) == str(comparison)


def test_it_says_when_the_fits_agree_and_when_a_prior_moves_one():
    model = pr.Model("y ~ x", two_by_two())
    assert "The fits agree" in words(pr.compare(model.mle(), model.map()))
    printed = words(pr.compare(model.mle(), model.map(pr.Normal(0, 0.001))))
    shift = np.log(3) / np.sqrt(1 / 10 + 1 / 30 + 1 / 20 + 1 / 20)
    assert f"The prior moves x away from the MLE: by {shift:.1f} standard errors, down" in printed
    assert "agree" not in printed


def test_other_columns_under_the_same_names_are_not_blamed_on_the_prior():
    data = simulated()
    a, b = (pr.Model.from_arrays(data[[name]].to_numpy(), data.y) for name in ("age", "dose"))
    printed = words(pr.compare(a.mle(), b.map(), b.mle()))
    assert "prior moves" not in printed
    assert "lowest AIC" in printed


def test_it_names_an_infinite_mle_and_a_skewed_posterior():
    with pytest.warns(pr.SeparationWarning):
        printed = words(pr.Model("y ~ x", two_by_two((10, 20), (8, 8))).compare(seed=1))
    assert "The MLE is infinite for x" in printed
    assert "The posterior is skewed for x" in printed


def test_a_posterior_that_only_lies_off_the_mode_is_not_called_skewed():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 40))
    model = pr.Model.from_arrays(x, x[:, 0] + rng.logistic(size=400) > 0)
    comparison = pr.compare(model.map(), model.posterior(seed=1))
    assert (
        abs(stats.skew(comparison["posterior"].idata.posterior["beta"].values[..., 1], None)) < 0.2
    )
    assert "The posterior is shifted for x0" in words(comparison)


def test_an_aliased_term_is_named_as_a_cause_beside_the_prior():
    model = pr.Model("y ~ x + copy", two_by_two().assign(copy=lambda rows: rows.x))
    with pytest.warns(pr.CollinearityWarning):
        printed = words(pr.compare(model.mle(), model.map()))
    assert "The prior, with the MLE's omission of copy, moves x" in printed


def test_each_of_two_priors_is_set_against_the_mle():
    model = pr.Model("y ~ x", two_by_two())
    wide, narrow = model.map(pr.Normal(0, 100)), model.posterior(pr.Normal(0, 0.1), seed=1)
    printed = words(pr.compare(model.mle(), wide, narrow))
    assert "The posterior's prior, with any skew, moves x" in printed
    assert "MAP's prior" not in printed


def test_few_events_bring_no_advice_to_narrow_every_prior():
    rng = np.random.default_rng(0)
    model = pr.Model.from_arrays(rng.normal(size=(100, 4)), np.arange(100) < 19)
    assert "ScaledNormal" not in words(pr.compare(model.mle(), model.map()))
