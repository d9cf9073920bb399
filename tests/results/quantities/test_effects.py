"""Marginal effects against statsmodels, closed forms and brute force."""

import formulaic
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from cases import simulated, two_by_two
from numpy.testing import assert_allclose
from scipy import sparse, special
from statsmodels.tools.numdiff import approx_fprime

import probreg as pr

TERMS = "age + I(age**2) + np.log(dose) + region * smoker + dose:smoker"


def brute_force(frame, beta, variable, ratio=False):
    """The effect by rebuilding the whole design matrix with formulaic."""
    spec = formulaic.model_matrix(TERMS, frame).model_spec

    def risk(value):
        x = spec.get_model_matrix(frame.assign(**{variable: value})).to_numpy()
        logits = np.column_stack([np.zeros(len(x)), x @ np.reshape(beta, (-1, x.shape[1])).T])
        return np.average(special.softmax(logits, axis=1), axis=0, weights=frame["count"])

    x = frame[variable]
    if variable in ("age", "dose") and not ratio:
        return (risk(x + 1e-4) - risk(x - 1e-4)) / 2e-4
    changed, baseline = {"region": ("north", "east"), "smoker": (1, 0)}.get(variable, (None, x))
    if variable == "region":
        changed, baseline = (
            pd.Categorical([v] * len(x), sorted(set(x))) for v in (changed, baseline)
        )
    changed = x + 1 if changed is None else changed
    return risk(changed) / risk(baseline) if ratio else risk(changed) - risk(baseline)


@pytest.mark.parametrize("classes", [2, 4])
def test_slopes_match_statsmodels(classes):
    frame = simulated(400, classes)
    x = sm.add_constant(frame[["age", "dose"]])
    theirs = (sm.Logit if classes == 2 else sm.MNLogit)(frame.y, x).fit(disp=False).get_margeff()
    for model in (pr.Model("y ~ age + dose", frame), pr.Model.from_arrays(x.iloc[:, 1:], frame.y)):
        table = model.mle().effects()
        assert_allclose(table.estimate, np.ravel(theirs.margeff), rtol=1e-6)
        assert_allclose(table.std_error, np.ravel(theirs.margeff_se), rtol=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("variable", ["age", "dose", "region", "smoker"])
def test_effects_through_the_formula_match_brute_force(classes, variable):
    frame = simulated(200, classes)
    fit = pr.Model(f"y ~ {TERMS}", frame, weights="count").mle()
    repeated = frame.loc[frame.index.repeat(frame["count"])].reset_index(drop=True)
    theirs = sm.MNLogit(repeated.y, formulaic.model_matrix(TERMS, repeated).to_numpy()).fit(disp=0)
    beta, covariance = theirs.params.to_numpy().ravel("F"), np.asarray(theirs.cov_params())
    shown, sd = slice(int(classes == 2), None), np.sqrt(covariance.diagonal())
    for scale in ("difference", "ratio"):
        table = fit.effects(variable, scale).query("contrast != 'south vs east'")
        expected = brute_force(frame, beta, variable, scale == "ratio")[shown]
        assert_allclose(table.estimate, expected, rtol=1e-6)
    if variable in ("dose", "smoker"):
        gradient = (
            approx_fprime(
                0 * beta, lambda u: brute_force(frame, beta + sd * u, variable), 1e-4, centered=True
            )
            / sd
        )
        errors = np.sqrt((gradient @ covariance @ gradient.T).diagonal())[shown]
        assert_allclose(fit.effects(variable).std_error, errors, rtol=1e-4)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_posterior_averages_within_each_draw(classes):
    frame = simulated(150, classes)
    fit = pr.Model("y ~ age + smoker", frame, weights="count").posterior(seed=1)
    beta = fit.idata.posterior["beta"].values.reshape(4000, classes - 1, 3)

    def risk(age, smoker):
        logits = beta @ np.array([np.ones(150), age, smoker + np.zeros(150)])
        p = special.softmax(np.concatenate([0 * logits[:, :1], logits], axis=1), axis=1)
        return np.average(p, axis=2, weights=frame["count"])[:, int(classes == 2) :]

    slope = (risk(frame.age + 1e-3, frame.smoker) - risk(frame.age - 1e-3, frame.smoker)) / 2e-3
    draws = np.hstack([slope, risk(frame.age, 1) - risk(frame.age, 0)])
    expected = [draws.mean(0), draws.std(0, ddof=1), *np.quantile(draws, [0.025, 0.975], axis=0)]
    assert_allclose(fit.effects().iloc[:, 3:].T, expected, atol=1e-9)


def test_two_by_two_has_the_closed_forms():
    fit = pr.Model("y ~ x", two_by_two()).mle()
    difference, ratio = fit.effects().iloc[0], fit.effects(scale="ratio").iloc[0]
    assert (difference.contrast, difference.outcome) == ("1 vs 0", 1)
    assert_allclose(list(difference.iloc[3:5]), [0.25, np.sqrt((0.25 + 0.1875) / 40)], rtol=1e-6)
    margin = 1.959964 * np.sqrt(1 / 10 - 1 / 40 + 1 / 20 - 1 / 40)
    assert_allclose(list(ratio.iloc[3:]), 2 * np.exp([0, -margin, margin]), rtol=1e-6)


def test_a_risk_difference_stays_within_its_bounds():
    row = pr.Model("y ~ x", two_by_two((1, 12), (11, 12))).mle().effects().iloc[0]
    assert row.upper < 1 < row.estimate + 1.96 * row.std_error


def test_groups_of_a_saturated_model_have_their_own_differences():
    frame = simulated(400)
    table = pr.Model("y ~ region * smoker", frame).mle().effects("smoker", by="region")
    risks = frame.pivot_table("y", "region", "smoker")
    assert list(table.region) == list(risks.index)
    assert_allclose(table.estimate, risks[1] - risks[0])


def test_levels_are_compared_with_the_formulas_baseline():
    frame = simulated(400)
    table = pr.Model("y ~ C(region, contr.treatment('south'))", frame).mle().effects()
    risks = frame.groupby("region").y.mean()
    assert list(table.contrast) == ["east vs south", "north vs south"]
    assert_allclose(table.estimate, risks.iloc[:2] - risks["south"])


@pytest.mark.parametrize("scale", ["difference", "ratio"])
@pytest.mark.parametrize("condition", ["age > 50", "count == 2", "(age > 50) & (dose < 1)"])
def test_a_number_that_enters_as_a_condition_gets_true_against_false(condition, scale):
    frame = simulated(400)
    row = pr.Model(f"y ~ I({condition})", frame).mle().effects(scale=scale).iloc[0]
    false, true = frame.groupby(frame.eval(condition)).y.mean()
    assert row.contrast == f"I({condition}): " * ("dose" in condition) + "True vs False"
    assert_allclose(row.estimate, true - false if scale == "difference" else true / false)


@pytest.mark.parametrize("terms", ["I(age > 45) + I(age > 60)", "C(np.digitize(age, [45, 60]))"])
def test_a_number_cut_into_bands_gets_each_band_against_the_first(terms):
    frame = simulated(400)
    risks = frame.groupby(np.digitize(frame.age, [45, 60])).y.mean()
    assert_allclose(pr.Model(f"y ~ {terms}", frame).mle().effects().estimate, risks[1:] - risks[0])


@pytest.mark.parametrize("terms", ["bs(age, df=5)", "poly(age, 3)", "cr(age, df=4)"])
def test_a_splines_slope_matches_its_predictions(terms):
    frame = simulated(400)
    fit = pr.Model(f"y ~ 0 + {terms}", frame).mle()
    inward = np.where(frame.age > 50, -1e-6, 1e-6)
    rise = fit.predict_proba(frame.assign(age=frame.age + inward))[1] - fit.predict_proba()[1]
    assert_allclose(fit.effects().estimate, (rise / inward).mean(), rtol=1e-4)


def test_sparse_rows_give_the_same_effects():
    frame = simulated(200, 3)
    x = frame[["dose", "smoker"]].to_numpy()
    dense, thin = (
        pr.Model.from_arrays(v, frame.y).mle().effects() for v in (x, sparse.csr_array(x))
    )
    pd.testing.assert_frame_equal(dense, thin, rtol=1e-5)


def test_an_effect_that_needs_an_empty_cell_is_nan_and_named():
    frame = simulated(300).query("not (region == 'south' and smoker == 1)")
    with pytest.warns(pr.CollinearityWarning):
        fit = pr.Model("y ~ age + region * smoker", frame).mle()
    with pytest.warns(pr.CollinearityWarning, match="south vs east"):
        table = fit.effects()
    assert list(table.estimate.isna()) == [False, False, True, True]


def test_a_separated_effect_is_its_limit_with_no_interval():
    with pytest.warns(pr.SeparationWarning):
        fit = pr.Model("y ~ x", two_by_two((10, 20), (8, 8))).mle()
    with pytest.warns(pr.SeparationWarning, match="no Wald interval"):
        row = fit.effects().iloc[0]
    assert_allclose(list(row.iloc[3:]), [0.5, np.nan, np.nan, np.nan])


def is_frequent(visits):
    return (visits > 2) * 1.0


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "term",
    [
        "np.sqrt(visits)",
        "np.sqrt(count - 1)",
        "visits + is_frequent(visits)",
        "dose + I(dose.gt(1))",
    ],
)
def test_a_number_with_no_derivative_is_raised_by_one(term, classes):
    frame = simulated(300, classes).assign(visits=np.arange(300) % 5)
    fit = pr.Model(f"y ~ {term}", frame).mle()
    row = fit.effects().iloc[-1]
    raised = frame.assign(**{row.variable: frame[row.variable] + 1})
    expected = (fit.predict_proba(raised) - fit.predict_proba(frame))[row.outcome].mean()
    assert row.contrast == "+1"
    assert row.estimate == pytest.approx(expected)


@pytest.mark.parametrize(
    ("term", "rate"),
    [
        ("np.sqrt(dose)", lambda dose: 0.5 / np.sqrt(dose)),
        ("np.log(`fat %`)", lambda dose: 1 / dose),
        ("np.maximum(dose - 3, 0)", lambda dose: dose > 3),
        ("gappy.fillna(0)", lambda dose: dose > 1),
    ],
)
def test_a_number_with_a_derivative_keeps_its_slope(term, rate):
    frame = simulated()
    frame = frame.assign(**{"fat %": frame.dose, "gappy": frame.dose.where(frame.dose > 1)})
    fit = pr.Model(f"y ~ {term}", frame).mle()
    p, beta = fit.predict_proba()[1], fit.coefficients().estimate[1]
    assert fit.effects().estimate[0] == pytest.approx(
        np.mean(p * (1 - p) * beta * rate(frame.dose))
    )


def test_a_step_out_of_the_formulas_domain_is_explained():
    frame = simulated().assign(share=np.arange(300) % 5 / 4)
    with pytest.raises(pr.DataError, match="'share' compares each row with one where it is 1"):
        pr.Model("y ~ np.arcsin(np.sqrt(share))", frame).mle().effects()


@pytest.mark.parametrize("scale", ["difference", "ratio"])
@pytest.mark.parametrize("name", ["shift", "smoker"])
def test_a_variable_that_is_also_the_offset_moves_in_both_roles(name, scale):
    # The coefficient absorbs the offset, so the two models are one.
    formula, frame = f"y ~ age + {name}", simulated()
    plain, offset = (pr.Model(formula, frame, offset=o).mle() for o in (None, name))
    pd.testing.assert_frame_equal(offset.effects(scale=scale), plain.effects(scale=scale))


def test_an_effect_within_a_group_with_no_events_has_no_interval():
    frame = simulated().assign(y=lambda rows: rows.y * (rows.region != "south"))
    with pytest.warns(pr.SeparationWarning):
        fit = pr.Model("y ~ age + region", frame).mle()
    with pytest.warns(pr.SeparationWarning, match="no Wald interval"):
        table = fit.effects("age", by="region").set_index("region")
    assert table.estimate["south"] == 0
    assert table.lower.isna().tolist() == table.std_error.isna().tolist() == [False, False, True]


def test_a_ratio_whose_risk_underflows_is_named():
    frame = simulated(classes=3).assign(trace=lambda rows: rows.dose * 1e-6)
    with pytest.warns(pr.ProbregWarning, match="'trace' takes a risk too near 0"):
        pr.Model("y ~ trace", frame).mle().effects(scale="ratio")
