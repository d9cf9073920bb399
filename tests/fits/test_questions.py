"""covariance(), estimate(), test(), contrast(), risks() and marginal odds ratios."""

import math

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from cases import design_case, simulated, two_by_two
from numpy.testing import assert_allclose
from scipy import special, stats

import probreg as pr

FORMULA = "y ~ age * smoker + region + np.log(dose)"
LIMITS = ["lower", "upper"]
RATIOS = ["odds_ratio", *LIMITS]
Z = stats.norm.ppf(0.975)


@pytest.fixture(scope="module")
def frame():
    return simulated().assign(clinic=np.arange(300) % 15)


@pytest.fixture(scope="module")
def fit(frame):
    return pr.Model(FORMULA, frame).mle()


@pytest.fixture(scope="module")
def peer(frame):
    return smf.logit(FORMULA, frame).fit(disp=0, tol=1e-12)


def peer_ratio(peer, combination):
    result = peer.t_test(combination)
    return np.exp(np.column_stack([result.effect, result.conf_int()]))


def by_delta(function, peer):
    """A value and its standard error, from statsmodels' estimates."""
    beta = peer.params.to_numpy()
    slopes = np.array([function(beta + h) - function(beta - h) for h in 1e-6 * np.eye(len(beta))])
    return function(beta), np.sqrt(slopes @ peer.cov_params().to_numpy() @ slopes) / 2e-6


def mean_risk(peer, rows):
    x = smf.logit(FORMULA, pd.concat([rows, simulated()])).exog[: len(rows)]
    return lambda beta: special.expit(x @ beta).mean()


def test_covariance_is_statsmodels(fit, peer):
    covariance = fit.covariance()
    assert covariance.index.names == ["outcome", "term"]
    assert_allclose(covariance.loc[1, 1], peer.cov_params().loc[fit.terms, fit.terms], rtol=1e-6)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("age", "age = 0"),
        ("region", "region[T.north] = 0, region[T.south] = 0"),
        (["region[T.north] = region[T.south]", "age:smoker = 0"], None),
        ("-age + 2 * (smoker - `np.log(dose)`) / 4 = -1", "-age + smoker/2 - np.log(dose)/2 = -1"),
        ("age - -smoker * -2 = 1e-2", "age - 2 * smoker = 0.01"),
        ("age = smoker = np.log(dose)", "age = smoker, smoker = np.log(dose)"),
        (["age", "smoker", "age == smoker"], "age = 0, smoker = 0"),
        ("Intercept+50*age=0.5, smoker", "Intercept + 50 * age = 0.5, smoker = 0"),
    ],
)
def test_wald_tests_are_statsmodels(fit, peer, ours, theirs):
    expected = peer.wald_test(theirs or ours, scalar=True)
    assert_allclose(
        fit.test(ours).loc[0], [expected.df_denom, expected.statistic, expected.pvalue], rtol=1e-6
    )


def test_clustered_errors_give_t_and_f(frame):
    fit = pr.Model(FORMULA, frame).mle(cluster="clinic")
    covariance = fit.covariance().loc[1, 1]
    table = fit.coefficients().set_index("term")
    assert_allclose(np.sqrt(np.diag(covariance)), table.std_error)
    pair = ["age", "smoker"]
    f = table.estimate[pair] @ np.linalg.solve(covariance.loc[pair, pair], table.estimate[pair]) / 2
    assert_allclose(fit.test(pair).loc[0], [2, f, stats.f.sf(f, 2, 14)])
    assert_allclose(
        fit.estimate(lambda b: b["age"]).loc[0, LIMITS].tolist(), table[LIMITS].loc["age"]
    )


@pytest.mark.parametrize(
    ("hypothesis", "cause"),
    [
        ("agee = 0", "no coefficient 'agee'. Did you mean 'age'.*'smoker'"),
        ("age:region = 0", "no coefficient 'age:region'"),
        ("region = 0", "no coefficient 'region'"),
        ("age * smoker = 0", "not a linear equation"),
        ("age / 0", "not a linear equation"),
        ("age smoker", "not a linear equation"),
        ("(age", "not a linear equation"),
        ("age =", "not a linear equation"),
        ("age > 0", "two-sided"),
        ("age = age", "says nothing"),
        (["age = 0", "age = 1"], "contradict"),
        ([], "takes a name"),
        (3, "takes a name"),
    ],
)
def test_a_bad_hypothesis_is_named(fit, hypothesis, cause):
    with pytest.raises(pr.DataError, match=cause):
        fit.test(hypothesis)


def test_many_classes_need_the_outcome():
    frame = simulated(classes=3)
    fit = pr.Model("y ~ age + region", frame).mle()
    peer = smf.mnlogit("y ~ age + region", frame).fit(disp=0, tol=1e-12)
    beta, covariance = peer.params.to_numpy().T.ravel(), peer.cov_params().to_numpy()
    weights = np.eye(8)[3] - np.eye(8)[7]
    error = np.sqrt(weights @ covariance @ weights)
    found = fit.estimate(lambda b: b[1, "age"] - b[2, "age"]).loc[0]
    assert_allclose([found.estimate, found.std_error], [weights @ beta, error], rtol=1e-6)
    assert_allclose(fit.test("1:age = 2:age").statistic, (weights @ beta / error) ** 2, rtol=1e-6)
    assert fit.test(["1:region", "2:region"]).df[0] == 4
    ratios = fit.contrast({"age": 60}, {"age": 50})
    assert ratios.outcome.tolist() == [1, 2]
    assert_allclose(ratios.odds_ratio, np.exp(10 * beta[[3, 7]]), rtol=1e-6)
    both = beta[[3, 7]] @ np.linalg.solve(covariance[np.ix_([3, 7], [3, 7])], beta[[3, 7]])
    assert_allclose(fit.test("age").statistic, both, rtol=1e-6)
    assert fit.test("region").df[0] == 4
    with pytest.raises(pr.DataError, match=r"ambiguous.*'1:age', '2:age'"):
        fit.test("age = 1")
    with pytest.raises(pr.DataError, match=r"ambiguous.*\(1, 'age'\), \(2, 'age'\)"):
        fit.estimate(lambda b: b["age"])


def test_the_ed50_is_that_of_r():
    frame, answers = design_case("menarche")
    fit = pr.Model(answers["formula"], frame, **answers["options"]).mle()
    found = fit.estimate({"ed50": lambda b: -b["Intercept"] / b["Age"]})
    assert found.columns.tolist() == ["quantity", "estimate", "std_error", "lower", "upper"]
    assert_allclose(
        found.loc[0, list(answers["ed50"])].tolist(), list(answers["ed50"].values()), 1e-6
    )


def test_a_function_sees_plain_numbers(fit, peer):
    found = fit.estimate(
        lambda b: {"mean": np.mean([b["age"], b["smoker"]]), "exp": math.exp(b["age"])}
    )
    mean = peer.t_test("age / 2 + smoker / 2")
    ratio = np.exp(peer.params["age"])
    assert found.quantity.tolist() == ["mean", "exp"]
    assert_allclose(found.estimate, [mean.effect[0], ratio], rtol=1e-6)
    assert_allclose(found.std_error, [mean.sd[0, 0], ratio * peer.bse["age"]], rtol=1e-6)
    for bad in ("age", lambda b: [b["age"]], {}, lambda b: b.age):
        with pytest.raises(pr.DataError, match="function|in brackets"):
            fit.estimate(bad)


def test_contrasts_are_statsmodels(fit, peer):
    found = fit.contrast({"age": [50, 60]}, against={"age": 40}, by="smoker")
    assert found.columns.tolist() == ["smoker", "age", "outcome", *RATIOS]
    sums = ["10*age", "20*age", "10*age + 10*age:smoker", "20*age + 20*age:smoker"]
    assert_allclose(found[RATIOS], peer_ratio(peer, sums), rtol=1e-6)
    expected = peer_ratio(peer, "smoker + 55 * age:smoker")
    for at, against, by in [
        ({"smoker": 1, "age": 55}, {"smoker": 0}, None),
        ({"smoker": 1}, {"smoker": 0, "age": 55}, None),
        ({"smoker": 1, "age": 55}, {"smoker": 0, "age": 55}, None),
        ({"smoker": 1}, {"smoker": 0}, {"age": 55}),
    ]:
        assert_allclose(fit.contrast(at, against, by)[RATIOS], expected, rtol=1e-6)
    found = fit.contrast({"dose": np.e, "region": "south"}, {"dose": 1, "region": "north"})
    expected = peer_ratio(peer, "np.log(dose) + region[T.south] - region[T.north]")
    assert_allclose(found[RATIOS], expected, rtol=1e-6)
    assert_allclose(fit.contrast({"dose": 2}, {"dose": 2})[RATIOS], 1)


def test_a_spline_against_a_reference(frame):
    formula = "y ~ bs(age, df=4) + smoker"
    fit, peer = pr.Model(formula, frame).mle(), smf.logit(formula, frame).fit(disp=0, tol=1e-12)
    rows = frame.age.argsort()[[150, 20, 280]]
    found = fit.contrast({"age": frame.age[rows[1:]]}, {"age": frame.age[rows.iloc[0]]})
    x = peer.model.exog[rows] * [1, 1, 1, 1, 1, 0]
    assert_allclose(found[RATIOS], peer_ratio(peer, x[1:] - x[0]), rtol=1e-6)
    for ask in (lambda: fit.contrast({"age": 500}, {"age": 50}), lambda: fit.risks({"age": 500})):
        with pytest.raises(pr.DataError, match="outside"):
            ask()


@pytest.mark.parametrize(
    ("at", "against", "by", "cause"),
    [
        ({"age": 50}, {"age": 40}, None, "depends on 'smoker'"),
        ({"region": "west"}, {"region": "east"}, None, "level 'west'"),
        ({"dose": 2, "region": "west"}, {"dose": 1}, None, "level 'west'"),
        ({"dose": 0}, {"dose": 1}, None, "-inf"),
        ({"dose": None}, {"dose": 1}, None, "missing"),
        ({"age": "old"}, {"age": 1}, "smoker", "must hold numbers"),
        ({"dose": 2}, {"dose": [1, 3]}, None, "one value"),
        ({"dose": 2}, {"age": 1}, None, "value to compare 'dose'"),
        ({"dose": 2}, {"dose": 1}, "dose", "Cut it|is in by"),
        ({"dos": 2}, {"dose": 1}, None, "no variable 'dos'"),
        ({"dose": 2}, 1, None, "against must map"),
    ],
)
def test_a_bad_contrast_is_named(fit, at, against, by, cause):
    with pytest.raises(pr.DataError, match=cause):
        fit.contrast(at, against, by)


def test_risks_by_brute_force(fit, peer, frame):
    found = fit.risks({"age": [40, 60], "smoker": [0, 1]}, by="region")
    assert found.columns.tolist() == ["region", "age", "smoker", "outcome", "probability", *LIMITS]
    assert len(found) == 12
    for row in found.itertuples():
        rows = frame[frame.region == row.region].assign(age=row.age, smoker=row.smoker)
        p, error = by_delta(mean_risk(peer, rows), peer)
        expected = special.expit(special.logit(p) + np.array([0, -Z, Z]) * error / (p * (1 - p)))
        assert_allclose([row.probability, row.lower, row.upper], expected, rtol=1e-6)
    with pytest.raises(pr.DataError, match="Say which you want"):
        fit.risks("age")


def test_marginal_odds_ratios_by_brute_force(fit, peer, frame):
    found = fit.effects(["smoker", "age"], "odds_ratio", per={"age": 10})
    assert found.contrast.tolist() == ["1 vs 0", "+10"]
    pairs = [
        (frame.assign(smoker=1), frame.assign(smoker=0)),
        (frame.assign(age=frame.age + 10), frame),
    ]
    for row, pair in zip(found.itertuples(), pairs, strict=True):
        a, b = (mean_risk(peer, rows) for rows in pair)
        log, error = by_delta(lambda t, a=a, b=b: special.logit(a(t)) - special.logit(b(t)), peer)
        expected = np.exp(log + np.array([0, -Z, Z]) * error)
        assert_allclose([row.estimate, row.lower, row.upper], expected, rtol=1e-6)


@pytest.mark.parametrize("scale", ["difference", "ratio", "odds_ratio"])
def test_per_is_a_change_of_units(fit, frame, scale):
    in_decades = pr.Model(FORMULA, frame.assign(age=frame.age / 10)).mle().effects("age", scale)
    found = fit.effects("age", scale, per={"age": 10})
    assert_allclose(found.iloc[:, 3:], in_decades.iloc[:, 3:], rtol=1e-6)
    with pytest.raises(pr.DataError, match="level by level"):
        fit.effects(scale=scale, per={"region": 2})


def test_a_posterior_answers_from_its_draws(frame):
    fit = pr.Model("y ~ age + smoker", frame).posterior(seed=1)
    beta = fit.idata.posterior["beta"].to_numpy().reshape(-1, 3)

    def ends(draws):
        return np.quantile(draws, [0.025, 0.975]).tolist()

    def risk(smoker):
        return special.expit(beta @ [np.ones(300), frame.age, np.full(300, smoker)]).mean(axis=1)

    assert_allclose(fit.covariance(), np.cov(beta.T))
    product = beta[:, 1] * beta[:, 2]
    found = fit.estimate(lambda b: b["age"] * b["smoker"]).iloc[0, 1:].tolist()
    assert_allclose(found, [product.mean(), product.std(ddof=1), *ends(product)])
    found = fit.contrast({"age": 60}, {"age": 50}).loc[0, RATIOS].tolist()
    assert_allclose(found, np.exp(10 * np.quantile(beta[:, 1], [0.5, 0.025, 0.975])))
    assert_allclose(fit.risks("smoker").iloc[1, 2:].tolist(), [risk(1).mean(), *ends(risk(1))])
    ratio = np.exp(special.logit(risk(1)) - special.logit(risk(0)))
    assert_allclose(fit.effects("smoker", "odds_ratio").loc[0, LIMITS].tolist(), ends(ratio))
    assert_allclose(fit.test("age").statistic, beta[:, 1].mean() ** 2 / beta[:, 1].var(ddof=1))


def _dask(frame):
    return pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=3)


PLAIN = "y ~ age + smoker"
FITS = {
    "robust": lambda d: pr.Model(PLAIN, d, sampling_weights="count").mle(),
    "map": lambda d: pr.Model(PLAIN, d, weights="count", offset="shift").map(),
    "softmax": lambda d: pr.Model("many ~ age + smoker", d).mle(),
    "ordinal": lambda d: pr.Model("many ~ age + smoker", d, ordinal=True).mle(),
    "each_cut": lambda d: pr.Model("many ~ age + each_cut(smoker)", d, ordinal=True).mle(),
    "trials": lambda d: pr.Model(PLAIN, d, trials="count").mle(),
    "groups": lambda d: pr.Model(PLAIN + " + (1 | clinic)", d).map(),
    "sets": lambda d: pr.Model(PLAIN, d, sets="clinic").mle(),
    "arrays": lambda d: pr.Model.from_arrays(d[["age", "smoker"]], d.y).mle(),
    "dask": lambda d: pr.Model(PLAIN, _dask(d)).mle(),
}


@pytest.mark.parametrize("kind", FITS)
def test_every_model_agrees_with_its_own_tables(frame, kind):
    frame = frame.assign(many=simulated(classes=3).y)
    fit = FITS[kind](frame)
    table = fit.coefficients()
    assert_allclose(np.sqrt(np.diag(fit.covariance())), table.std_error)
    last = table.iloc[-1]
    found = fit.estimate(lambda b: b[last.outcome, last.term]).iloc[0, 1:]
    assert_allclose(found.tolist(), last[found.index].tolist(), rtol=1e-7)
    statistic = fit.test(f"{last.outcome}:{last.term}").statistic
    assert_allclose(statistic, (last.estimate / last.std_error) ** 2)
    for name in ("age", "smoker"):
        ratios = fit.odds_ratios().query("term == @name")
        found = fit.contrast({name: 1}, {name: 0})
        assert found.outcome.tolist() == ratios.outcome.tolist()
        assert_allclose(found[RATIOS], ratios[RATIOS])
    plt.close(fit.plot_odds_ratios("age", against=40, by="smoker"))
    if kind == "sets":
        with pytest.raises(pr.DataError, match="no absolute risk"):
            fit.risks("smoker")
        return
    weights = frame["count"] if kind in ("robust", "map", "trials") else None
    risks = np.array(
        [
            np.average(fit.predict_proba(frame.assign(smoker=v), groups="average"), 0, weights)
            for v in (0, 1)
        ]
    )
    risks = risks[:, int(len(fit.classes) == 2) :]
    assert_allclose(fit.risks("smoker").probability, risks.ravel())
    expected = np.exp(special.logit(risks[1]) - special.logit(risks[0]))
    assert_allclose(fit.effects("smoker", "odds_ratio").estimate, expected)


def test_a_loaded_fit_answers_without_its_rows(fit, tmp_path):
    fit.save(tmp_path / "fit")
    loaded = pr.load(tmp_path / "fit")
    for ask in (
        lambda each: each.covariance(),
        lambda each: each.test("region"),
        lambda each: each.estimate(lambda b: b["age"] / b["smoker"]),
        lambda each: each.contrast({"age": 50}, {"age": 40, "smoker": 1}, by="region"),
    ):
        pd.testing.assert_frame_equal(ask(loaded), ask(fit))
    with pytest.raises(pr.DataError, match="needs the training rows"):
        loaded.risks("smoker")


def test_separation_leaves_what_is_estimable():
    """The baseline has no events, so every coefficient is infinite, but b against c is not."""
    frame = two_by_two().assign(g=lambda d: np.where(d.x, "c", "b"))
    frame = pd.concat([frame, pd.DataFrame({"y": [0] * 9, "g": "a"})], ignore_index=True)
    with pytest.warns(pr.SeparationWarning):
        fit = pr.Model("y ~ g", frame).mle()
    error = np.sqrt(1 / 10 + 1 / 30 + 1 / 20 + 1 / 20)
    expected = 3 * np.exp(np.array([0, -Z, Z]) * error)
    assert_allclose(fit.contrast({"g": "c"}, {"g": "b"}).loc[0, RATIOS].tolist(), expected, 1e-6)
    assert_allclose(fit.test("g[T.c] = g[T.b]").statistic, (np.log(3) / error) ** 2, 1e-6)
    ratio = fit.estimate(lambda b: np.exp(b["g[T.c]"] - b["g[T.b]"])).loc[0]
    assert_allclose([ratio.estimate, ratio.std_error], [3, 3 * error], 1e-6)
    with pytest.warns(pr.SeparationWarning, match="'sum'|'product'"):
        found = fit.estimate(
            {"sum": lambda b: -b["g[T.b]"], "product": lambda b: b["g[T.b]"] * b["g[T.c]"]}
        )
    assert_allclose(found[["estimate", "upper"]], [[-np.inf, np.nan], [np.nan, np.nan]])
    with pytest.warns(pr.SeparationWarning, match="g='b'"):
        found = fit.contrast({"g": "b"}, {"g": "a"})
    assert_allclose(found[RATIOS], [[np.inf, np.nan, np.nan]])
    with pytest.warns(pr.SeparationWarning, match=r"g\[T.b\]"):
        assert fit.test("g").p_value.isna().all() and fit.covariance().isna().all(axis=None)
    with pytest.warns(pr.SeparationWarning, match=r"for \(g='a'\) is"):
        risks = fit.risks("g")
    assert_allclose(risks.probability, [0, 0.25, 0.5])
    assert_allclose(risks.upper[[0, 2]], [np.nan, special.expit(Z * np.sqrt(0.1))], 1e-6)


def test_a_separated_level_leaves_the_effects_of_the_others():
    frame = two_by_two().assign(g=lambda d: np.where(d.x, "b", "a"))
    none = pd.DataFrame({"y": 0, "g": ["c", "d"] * 5})
    with pytest.warns(pr.SeparationWarning):
        fit = pr.Model("y ~ g", pd.concat([frame, none], ignore_index=True)).mle()
        found = fit.effects(scale="odds_ratio")
        product = fit.estimate(lambda b: b["g[T.c]"] * b["g[T.d]"])
    error = np.sqrt(1 / 10 + 1 / 30 + 1 / 20 + 1 / 20)
    expected = [3 * np.exp(np.array([0, -Z, Z]) * error), *[[0, np.nan, np.nan]] * 2]
    assert_allclose(found[["estimate", *LIMITS]], expected, rtol=1e-6)
    assert product.estimate.isna().all()


def test_two_aliased_terms_have_no_product(frame):
    with pytest.warns(pr.CollinearityWarning):
        fit = pr.Model("y ~ age + I(2 * age) + dose + I(2 * dose)", frame).mle()
    with pytest.warns(pr.CollinearityWarning, match="NaN"):
        assert fit.estimate(lambda b: b["I(2 * age)"] * b["I(2 * dose)"]).estimate.isna().all()


def test_collinearity_leaves_what_is_estimable(frame):
    frame = frame.query("not (smoker == 1 and region == 'south')").assign(months=12 * frame.age)
    with pytest.warns(pr.CollinearityWarning):
        fit = pr.Model("y ~ age + months + smoker * region", frame).mle()
    frame = frame.assign(both=1 * ((frame.region == "north") & (frame.smoker == 1)))
    peer = smf.logit("y ~ age + smoker + region + both", frame).fit(disp=0, tol=1e-12)
    with pytest.warns(pr.CollinearityWarning, match="region='south'"):
        found = fit.contrast({"smoker": 1}, {"smoker": 0}, by="region")
    expected = [*peer_ratio(peer, ["smoker", "smoker + both"]), [np.nan] * 3]
    assert_allclose(found[RATIOS], expected, rtol=1e-6)
    found = fit.contrast({"age": 41, "months": 492}, {"age": 40, "months": 480})
    assert_allclose(found[RATIOS], peer_ratio(peer, "age"), rtol=1e-6)
    assert_allclose(fit.test("age + 12 * months").p_value, peer.pvalues["age"], rtol=1e-6)
    functions = {
        "as tabulated": lambda b: b["age"] ** 3,
        "together": lambda b: (b["age"] + 12 * b["months"]) ** 3,
        "open": lambda b: np.exp(b["months"]),
    }
    with pytest.warns(pr.CollinearityWarning, match="for 'open' is NaN"):
        found = fit.estimate(functions)
    assert_allclose(found.estimate, [peer.params["age"] ** 3] * 2 + [np.nan], rtol=1e-6)
    with pytest.warns(pr.CollinearityWarning, match="'months'"):
        assert fit.test(["age", "months"]).statistic.isna().all()


def test_the_plot_draws_the_contrast(fit, peer):
    figure = fit.plot_odds_ratios("dose", against=2)
    x, y = max((line.get_data() for line in figure.axes[0].lines), key=lambda xy: len(xy[0]))
    assert_allclose(y, (np.array(x) / 2) ** peer.params["np.log(dose)"], rtol=1e-6)
    assert figure.axes[0].get_ylabel() == "Odds ratio against dose = 2"
    plt.close(figure)
