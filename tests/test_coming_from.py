"""Each row of docs/coming-from.md, against the other program, R's answers or a closed form."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from cases import beside, design_case, reference_model, simulated, two_by_two
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.miscmodels.ordinal_model import OrderedModel
from xlogit import MultinomialLogit

import probreg as pr

PAGE = Path(__file__).resolve().parents[1] / "docs" / "coming-from.md"
FORMULA, COLUMNS = "y ~ age + dose + smoker", ["age", "dose", "smoker"]


def assert_same_table(fit, theirs):
    table = fit.coefficients()
    assert_allclose(table.estimate, np.ravel(theirs.params, "F"), rtol=1e-6)
    assert_allclose(table.std_error, np.ravel(theirs.bse, "F"), rtol=1e-5)
    assert_allclose(table.p_value, np.ravel(theirs.pvalues, "F"), rtol=1e-4)
    assert_allclose(table[["lower", "upper"]], np.reshape(theirs.conf_int(), (-1, 2)), atol=1e-5)


@pytest.mark.parametrize(("classes", "peer"), [(2, smf.logit), (3, smf.mnlogit)])
def test_statsmodels_fits_criteria_and_predictions(classes, peer):
    frame, new = simulated(classes=classes), simulated(20, seed=1)
    fit, theirs = pr.Model(FORMULA, frame).mle(), peer(FORMULA, frame).fit(disp=False)
    assert_same_table(fit, theirs)
    assert (fit.loglik, fit.aic, fit.bic) == pytest.approx((theirs.llf, theirs.aic, theirs.bic))
    p = np.asarray(theirs.predict(new))
    p = np.column_stack([1 - p, p]) if classes == 2 else p
    assert_allclose(fit.predict_proba(new), p, atol=1e-7)
    assert fit.predict(new).tolist() == p.argmax(axis=1).tolist()


def test_statsmodels_arrays_and_marginal_effects():
    frame = simulated()
    theirs = sm.Logit(frame.y, sm.add_constant(frame[COLUMNS])).fit(disp=False)
    fit = pr.Model.from_arrays(frame[COLUMNS], frame.y).mle()
    assert_same_table(fit, theirs)
    effects, margins = fit.effects(), theirs.get_margeff(dummy=True)
    assert effects.variable.tolist() == COLUMNS
    assert_allclose(effects.estimate, margins.margeff, rtol=1e-5)


def test_statsmodels_frequency_weights():
    frame = simulated()
    theirs = smf.glm(FORMULA, frame, family=sm.families.Binomial(), freq_weights=frame["count"])
    assert_same_table(pr.Model(FORMULA, frame, weights=frame["count"]).mle(), theirs.fit(tol=1e-12))


def test_statsmodels_sandwiches():
    frame = simulated().assign(g=np.arange(300) // 10)
    model, peer = pr.Model(FORMULA, frame), smf.logit(FORMULA, frame)
    assert_same_table(model.mle(robust=True), peer.fit(disp=False, cov_type="HC0"))
    options = {"groups": frame.g, "use_correction": False}
    theirs = peer.fit(disp=False, cov_type="cluster", cov_kwds=options)
    errors, table = theirs.bse * np.sqrt(30 / 29), model.mle(cluster="g").coefficients()
    assert_allclose(table.std_error, errors, rtol=1e-5)
    assert_allclose(table.upper, theirs.params + stats.t.ppf(0.975, 29) * errors, atol=1e-5)


def test_statsmodels_binomial_counts():
    frame = simulated().assign(events=lambda rows: rows.y * rows["count"], others=2)
    frame["total"] = frame.events + frame.others
    theirs = smf.glm("events + others ~ age", frame, family=sm.families.Binomial()).fit(tol=1e-12)
    fit = pr.Model("events ~ age", frame, trials="total").mle()
    assert_same_table(fit, theirs)
    constant = np.log(special.comb(frame.total, frame.events)).sum()
    assert fit.loglik == pytest.approx(theirs.llf - constant)


def test_statsmodels_ordered_model():
    frame = simulated(classes=4)
    peer = OrderedModel(frame.y, frame[COLUMNS], distr="logit")
    theirs = peer.fit(method="newton", disp=False).params.to_numpy()
    fit = pr.Model.from_arrays(frame[COLUMNS], frame.y, ordinal=True).mle()
    assert_allclose(fit.coefficients().estimate, theirs[:3], atol=1e-5)
    assert_allclose(
        fit.cutpoints().estimate, np.cumsum([theirs[3], *np.exp(theirs[4:])]), atol=1e-4
    )


@pytest.mark.filterwarnings("ignore:Dropped")
def test_statsmodels_conditional_logit():
    frame, groups = simulated(120), np.arange(120) // 4
    theirs = ConditionalLogit(frame.y, frame[COLUMNS], groups=groups).fit(method="newton")
    table = pr.Model.from_arrays(frame[COLUMNS], frame.y, sets=groups).mle().coefficients()
    assert_allclose(table.estimate, theirs.params, rtol=1e-5)
    assert_allclose(table.std_error, theirs.bse, rtol=1e-4)


@pytest.mark.parametrize("constants", [False, True])
def test_xlogit(constants):
    peer = MultinomialLogit()
    frame, names = design_case("travel")[0].sort_values(["individual", "mode"]), ["wait", "gcost"]
    frame["choice"] = frame.choice.isin(["yes", 1]).astype(int)
    rows = {"alts": frame["mode"].to_numpy(str), "ids": frame.individual.to_numpy()}
    peer.fit(frame[names], frame.choice, names, **rows, fit_intercept=constants, verbose=0)
    fit = pr.Model(f"choice ~ {'mode + ' * constants}wait + gcost", frame, sets="individual").mle()
    assert fit.loglik == pytest.approx(peer.loglikelihood, abs=1e-4)
    assert_allclose(fit.coefficients().estimate, peer.coeff_, rtol=1e-3)


def logistic_regression(alpha):
    has_alpha = "alpha" in LogisticRegression().get_params()
    penalty = {"alpha": alpha} if has_alpha else {"C": 1 / alpha if alpha else np.inf}
    return LogisticRegression(**penalty, solver="newton-cholesky", tol=1e-10)


def test_scikit_learn_ridge_for_two_classes():
    frame = simulated()
    x, y = frame[COLUMNS], frame.y
    fit = pr.Model.from_arrays(x, y).map(pr.Normal(0, 20**-0.5))
    slopes = logistic_regression(20).fit(x, y).coef_[0]
    # The intercept's weak prior accounts for the gap.
    assert_allclose(fit.coefficients().estimate[1:], slopes, rtol=2e-3)


def test_scikit_learn_ridge_for_more_classes_and_a_two_valued_column():
    names = {}
    exec(re.search(r"```python\n([^`]*def ridge[^`]*)```", PAGE.read_text("utf-8"))[1], names)
    frame = simulated(classes=3)
    x, y = frame[COLUMNS].assign(smoker=3 * frame.smoker), frame.y
    fit = pr.Model.from_arrays(x, y).map(names["ridge"](x, 20))
    theirs = logistic_regression(20).fit(x, y)
    slopes = fit.coefficients().query("term != 'Intercept'").estimate
    assert_allclose(slopes, (theirs.coef_[1:] - theirs.coef_[0]).ravel(), rtol=1e-4)
    assert_allclose(fit.predict_proba(), theirs.predict_proba(x), atol=1e-5)


@pytest.mark.filterwarnings("ignore:Setting penalty=None")
def test_scikit_learn_with_no_penalty():
    frame = simulated(classes=3)
    x, y = frame[COLUMNS], frame.y
    model, peer = pr.Model.from_arrays(x, y), logistic_regression(0)
    for fit, theirs in [(model.mle(), peer), (model.one_vs_rest(), OneVsRestClassifier(peer))]:
        assert_allclose(fit.predict_proba(), theirs.fit(x, y).predict_proba(x), atol=1e-6)


def test_bambi_rows_against_quadrature():
    frame = two_by_two().assign(y=lambda rows: rows.y.map({0: "no", 1: "yes"}))
    prior = {"Intercept": pr.Normal(0, 2), "x": pr.Normal(0, 1)}
    fit = pr.Model("y ~ x", frame, reference="no").posterior(prior=prior, seed=1)
    axis = np.linspace(-4, 4, 801)
    a, b = np.meshgrid(axis, axis)
    unexposed, exposed = special.expit(a), special.expit(a + b)
    mass = stats.binom.pmf(10, 40, unexposed) * stats.binom.pmf(20, 40, exposed)
    mass *= stats.norm.pdf(a, 0, 2) * stats.norm.pdf(b)
    mass /= mass.sum()
    slope = fit.coefficients().iloc[1]
    assert slope.outcome == "yes"
    assert slope.estimate == pytest.approx((mass * b).sum(), abs=0.03)
    limits = np.interp([0.025, 0.975], mass.sum(axis=1).cumsum(), axis)
    assert [slope.lower, slope.upper] == pytest.approx(limits, abs=0.08)
    assert fit.idata.posterior["beta"][..., 1].mean() == pytest.approx(slope.estimate)
    difference = (mass * (exposed - unexposed)).sum()
    assert fit.effects().estimate.item() == pytest.approx(difference, abs=0.007)


def test_bambi_categorical_against_a_dirichlet():
    # A flat prior on the logits gives Dirichlet(counts), whose log ratios have these means.
    frame = pd.DataFrame({"y": list("abc"), "n": [20, 30, 50]})
    fit = pr.Model("y ~ 1", frame, weights="n").posterior({"Intercept": pr.Normal(0, 1e3)}, seed=1)
    means = special.digamma([30, 50]) - special.digamma(20)
    assert_allclose(fit.coefficients().estimate, means, atol=0.02)


@pytest.mark.parametrize("name", ["birthwt", "housing"])
def test_r_glm_multinom_and_anova(name):
    model, answers = reference_model(name)
    fit = model.mle()
    slopes = [row for row in answers["coefficients"] if row["term"] != "Intercept"]
    both = beside(fit.odds_ratios(), slopes)
    assert_allclose(both.odds_ratio, np.exp(both.estimate_r), rtol=1e-5)
    both = beside(fit.test_terms(), answers["term_tests"])
    assert_allclose(both.statistic, both.statistic_r, rtol=1e-5)


@pytest.mark.parametrize("name", ["cbpp", "wine"])
@pytest.mark.parametrize(("nodes", "rule"), [(1, "laplace"), (None, "quadrature")])
def test_r_glmer_and_clmm(name, nodes, rule):
    frame, answers = design_case(name)
    fit = pr.Model(answers["formula"], frame, **answers["options"]).mle(nodes=nodes)
    expected = [row["estimate"] for row in answers[rule]["coefficients"]]
    assert_allclose(fit.coefficients().estimate, expected, atol=1e-3)
    assert fit.group_sds().sd.item() == pytest.approx(answers[rule]["sds"][0]["sd"], abs=1e-3)


@pytest.mark.parametrize("name", ["menarche", "housing_ordered", "infert"])
def test_r_cbind_polr_and_clogit(name):
    frame, answers = design_case(name)
    fit = pr.Model(answers["formula"], frame, **answers["options"]).mle()
    both = beside(fit.coefficients(), answers["coefficients"])
    assert_allclose(both.estimate, both.estimate_r, rtol=1e-5)
    if "cutpoints" in answers:
        expected = [row["estimate"] for row in answers["cutpoints"]]
        assert_allclose(fit.cutpoints().estimate, expected, rtol=1e-5)


def test_r_nominal_effects_of_a_saturated_model_are_each_cuts_odds_ratio():
    cells = pd.DataFrame(
        {"z": [0, 0, 0, 1, 1, 1], "y": [1, 2, 3] * 2, "n": [20, 10, 10, 10, 5, 25]}
    )
    fit = pr.Model("y ~ each_cut(z)", cells, weights="n", ordinal=True).mle()
    assert_allclose(fit.odds_ratios().odds_ratio, [(30 / 10) / (20 / 20), (25 / 15) / (10 / 30)])


def test_r_rows_against_the_closed_forms_of_a_two_by_two_table():
    cells = pd.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [30, 10, 20, 20]})
    model = pr.Model("y ~ x", cells, weights="n")
    fit = model.mle()
    assert fit.odds_ratios().odds_ratio.iloc[-1] == pytest.approx(3)
    assert fit.effects().estimate.item() == pytest.approx(0.25)
    assert model.firth().odds_ratios().odds_ratio.iloc[-1] == pytest.approx(30.5 / 10.5)
    g = stats.chi2_contingency([[30, 10], [20, 20]], correction=False, lambda_=0).statistic
    assert fit.test_terms().statistic.item() == pytest.approx(g)

    def deviance(slope):
        def loss(a):
            return -2 * cells.n @ special.log_expit((2 * cells.y - 1) * (a + slope * cells.x))

        return optimize.minimize_scalar(loss).fun

    row = fit.coefficients(interval="profile").iloc[-1]
    rises = [deviance(limit) - deviance(np.log(3)) for limit in (row.lower, row.upper)]
    assert_allclose(rises, stats.chi2.ppf(0.95, 1), rtol=1e-4)


def test_r_brmultinom_adds_a_half_to_each_cell_of_a_saturated_model():
    frame = pd.DataFrame({"y": list("abc"), "n": [2, 3, 9]})
    table = pr.Model("y ~ 1", frame, weights="n").firth().coefficients()
    assert_allclose(table.estimate, np.log([3.5 / 2.5, 9.5 / 2.5]), rtol=1e-6)


def test_r_factors_and_powers():
    frame = simulated()
    x = np.column_stack([np.ones(300), frame["count"] == 2, frame["count"] == 3, frame.dose**2])
    fit = pr.Model("y ~ C(count) + I(dose**2)", frame).mle()
    assert_same_table(fit, sm.Logit(frame.y, x).fit(disp=False))
