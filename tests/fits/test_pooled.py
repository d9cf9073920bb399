"""Fits pooled over imputed data sets, against mice and Rubin's rules by hand."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from cases import design_case
from numpy.testing import assert_allclose
from scipy import special, stats

import probreg as pr

M, ROWS = 4, 300


def completed(seed=0):
    """Copies that differ in a third of x, and in some of g."""
    rng = np.random.default_rng(seed)
    x, z, site = rng.normal(size=ROWS), rng.normal(size=ROWS), np.arange(ROWS) // 15
    g = rng.choice(list("abc"), ROWS)
    latent = x + 0.5 * (g == "b") + rng.normal(size=20)[site] + rng.logistic(size=ROWS)
    frame = pd.DataFrame({"x": x, "z": z, "g": g, "site": site, "y": 1 * (latent > 0)})
    frame["k"] = np.digitize(latent, [-1, 1])
    gaps = rng.random(ROWS) < 1 / 3
    return [
        frame.assign(x=x + gaps * rng.normal(size=ROWS), g=np.where(z > 1, rng.permutation(g), g))
        for _ in range(M)
    ]


FRAMES = completed()


def pooled(formula, fit=pr.Model.mle, frames=FRAMES, **options):
    return pr.pool(fit(pr.Model(formula, frame, **options)) for frame in frames)


def by_hand(values, errors, complete_df):
    """The estimate and its limits, as in van Buuren's Flexible Imputation, section 2.3."""
    values, m = np.array(values), len(values)
    between = (1 + 1 / m) * values.var(axis=0, ddof=1)
    total = np.mean(np.square(errors), axis=0) + between
    old = (m - 1) / (between / total) ** 2
    observed = (complete_df + 1) / (complete_df + 3) * complete_df * (1 - between / total)
    margin = stats.t.ppf(0.975, old * observed / (old + observed)) * np.sqrt(total)
    return values.mean(axis=0) + np.array([0 * margin, -margin, margin])


def assert_pooled(fit, question, point, link, complete_df, critical=1.959963984540054):
    columns = [point, "lower", "upper"]
    own = np.array([link(question(each)[columns].to_numpy().T) for each in fit.fits])
    expected = by_hand(own[:, 0], (own[:, 2] - own[:, 0]) / critical, complete_df)
    assert_allclose(link(question(fit)[columns].to_numpy().T), expected, rtol=1e-6, atol=1e-9)


def pima():
    frame, answers = design_case("pima_imputed")
    return pooled(answers["formula"], frames=[own for _, own in frame.groupby("imputation")])


def test_coefficients_are_those_of_mice():
    expected = pd.DataFrame(design_case("pima_imputed")[1]["coefficients"]).set_index("term")
    table = pima().coefficients().set_index("term")
    assert_allclose(table.loc[expected.index, expected.columns], expected, rtol=1e-5)


def test_a_joint_test_is_the_d1_of_mice():
    """From R's mitml, which mice::D1 calls, with 294 complete-data df."""
    table = pima().test(["bp", "skin", "bmi"])
    assert_allclose(table.iloc[0], [3, 4.50217922e00, 4.25707997e-03], rtol=1e-4)


def test_term_tests_agree_with_the_coefficients_and_with_test():
    fit = pooled("y ~ x + g")
    tests = fit.test_terms().set_index("term")
    assert tests.loc["x", "p_value"] == pytest.approx(fit.coefficients()["p_value"][1])
    assert tests.loc["g", "statistic"] == pytest.approx(fit.test("g")["statistic"][0])
    assert_allclose(np.diag(fit.covariance()), fit.coefficients()["std_error"] ** 2)


def test_term_tests_do_not_depend_on_the_origin_of_an_interacting_variable():
    moved = [frame.assign(z=frame.z + 10) for frame in FRAMES]
    tests = [pooled("y ~ g * z", frames=each).test_terms()["statistic"] for each in (FRAMES, moved)]
    assert_allclose(*tests, rtol=1e-6)


KINDS = {
    "logistic": ("y ~ x + g", pr.Model.mle, {}, ROWS - 4),
    "robust": ("y ~ x + g", lambda model: model.mle(robust=True), {}, ROWS - 4),
    "firth": ("y ~ x + g", pr.Model.firth, {}, ROWS - 4),
    "map": ("y ~ x + g", pr.Model.map, {}, ROWS - 4),
    "softmax": ("C(k) ~ x + g", pr.Model.mle, {}, ROWS - 8),
    "ordinal": ("k ~ x + g", pr.Model.mle, {"ordinal": True}, ROWS - 5),
    "grouped": ("y ~ x + g + (1 | site)", pr.Model.map, {}, ROWS - 5),
    "grouped mle": ("y ~ x + g + (1 | site)", pr.Model.mle, {}, ROWS - 5),
    "spline": ("y ~ cr(x, df=3, constraints='center') + g", pr.Model.mle, {}, ROWS - 6),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_quantity_is_pooled_on_its_own_scale_and_survives_a_file(kind, tmp_path):
    formula, method, options, df = KINDS[kind]
    fit = pooled(formula, method, **options)
    assert_pooled(fit, lambda f: f.risks("g"), "probability", special.logit, df)
    assert_pooled(fit, lambda f: f.effects("g"), "estimate", np.arctanh, df)
    assert_pooled(fit, lambda f: f.effects("g", scale="ratio"), "estimate", np.log, df)
    assert_pooled(fit, lambda f: f.contrast({"x": 1}, {"x": 0}), "odds_ratio", np.log, df)
    new = FRAMES[0].head(5).assign(x=0.3)
    assert_allclose(fit.predict_proba(new).sum(axis=1), 1)
    if len(fit.classes) == 2:
        assert_pooled(fit, lambda f: f.predict_interval(new), "probability", special.logit, df)
    fit.save(tmp_path / "fit")
    assert str(pr.load(tmp_path / "fit")) == str(fit)
    assert_allclose(
        pr.load(tmp_path / "fit", FRAMES).risks("g")["upper"], fit.risks("g")["upper"], rtol=1e-6
    )


@pytest.mark.parametrize("kind", ["softmax", "ordinal"])
def test_many_classes_keep_their_labels_and_the_models_df(kind):
    formula, method, options, df = KINDS[kind]
    fit, keys = pooled(formula, method, **options), ["outcome", "term"]
    assert fit.coefficients()[keys].equals(fit.fits[0].coefficients()[keys])
    assert_pooled(fit, lambda f: f.coefficients(), "estimate", np.asarray, df)
    if kind == "ordinal":
        assert_pooled(fit, lambda f: f.cutpoints(), "estimate", np.asarray, df)


def test_a_function_is_pooled_as_itself():
    def question(fit):
        return fit.estimate(lambda b: b["g[T.b]"] / b["x"])

    assert_pooled(pooled("y ~ x + g"), question, "estimate", np.asarray, ROWS - 4)


def test_clusters_give_the_complete_data_df():
    frames = [frame.assign(site=frame.site * 2 + frame.index % 2) for frame in FRAMES]
    fit = pooled("y ~ x + g", lambda model: model.mle(cluster="site"), frames)
    assert_pooled(
        fit, lambda f: f.coefficients(), "estimate", np.asarray, 39, stats.t.isf(0.025, 39)
    )


def test_a_surveys_errors_and_df_carry_into_every_pooled_quantity(tmp_path):
    frames = [frame.assign(w=1 + frame.z.abs(), stratum=frame.site % 4) for frame in FRAMES]
    fit = pooled("y ~ x + g", frames=frames, survey=pr.Survey("w", strata="stratum", psu="site"))
    design = 16, stats.t.isf(0.025, 16)
    assert_pooled(fit, lambda f: f.coefficients(), "estimate", np.asarray, *design)
    assert_pooled(fit, lambda f: f.risks("g"), "probability", special.logit, *design)
    assert_pooled(fit, lambda f: f.effects("x"), "estimate", np.asarray, *design)
    assert fit.paper_table().frame["p_value"][0] == pytest.approx(fit.coefficients()["p_value"][1])
    fit.save(tmp_path / "fit")
    assert str(pr.load(tmp_path / "fit")) == str(fit)
    pd.testing.assert_frame_equal(pr.load(tmp_path / "fit", frames).risks("g"), fit.risks("g"))


def test_groups_sds_and_effects_are_pooled():
    fit = pooled("y ~ x + (1 | site)", pr.Model.map)
    assert_pooled(fit, lambda f: f.group_sds(), "sd", np.log, ROWS - 3)
    assert_pooled(fit, lambda f: f.group_effects(), "estimate", np.asarray, ROWS - 3)


def test_a_learned_sd_is_pooled():
    fit = pooled("y ~ x + z + g", lambda model: model.map(pr.ScaledNormal(sd="learn")))
    assert_pooled(fit, lambda f: f.slope_sd(), "sd", np.log, ROWS - 5)


def test_a_centre_from_the_callers_variables_makes_coefficients_unlike():
    fits = []
    for frame in FRAMES:
        middle = frame.x.median()  # noqa: F841
        fits.append(pr.Model("y ~ I(x - middle)", frame).mle())
    with pytest.raises(pr.DataError, match="cannot be pooled: 'Intercept'"):
        pr.pool(fits).coefficients()


def test_sets_and_trials_are_pooled():
    fit = pooled("y ~ x + g", sets="site")
    new = FRAMES[0].head(30)
    assert_allclose(fit.predict_proba(new)[1].groupby(new.site).sum(), 1)
    own = [each.effects("x")["estimate"] for each in fit.fits]
    assert_allclose(fit.effects("x")["estimate"], np.mean(own, axis=0))
    fit = pooled("k ~ x", frames=[frame.assign(n=2) for frame in FRAMES], trials="n")
    assert_pooled(fit, lambda f: f.coefficients(), "estimate", np.asarray, 2 * ROWS - 2)


def test_identical_data_sets_give_the_single_fit():
    fit = pooled("y ~ x + center(z) + g", frames=[FRAMES[0]] * 3)
    one, columns = fit.fits[0], ["estimate", "std_error"]
    assert_allclose(fit.coefficients()[columns], one.coefficients()[columns])
    assert_allclose(fit.effects()[columns], one.effects()[columns])
    assert_allclose(fit.predict_proba(), one.predict_proba())
    assert fit.predict().equals(one.predict())
    assert fit.evaluate(FRAMES[1]).log_loss == pytest.approx(one.evaluate(FRAMES[1]).log_loss)
    assert_allclose(2 * fit.test("g")["statistic"], one.test("g")["statistic"])


def test_training_rows_are_each_data_sets_own():
    frames = [frame.set_axis(frame.index + i * ROWS) for i, frame in enumerate(FRAMES)]
    fit = pooled("y ~ x + g", frames=frames)
    log_odds = np.mean([special.logit(each.predict_proba()[1]) for each in fit.fits], axis=0)
    assert_allclose(fit.predict_proba()[1], special.expit(log_odds))
    with pytest.raises(pr.DataError, match="same order"):
        pooled("y ~ x", frames=[FRAMES[0], FRAMES[1][::-1]]).predict_proba()


def test_posteriors_stack_their_draws_and_are_judged_within_each_data_set(tmp_path):
    # Chains from data sets this far apart would never agree.
    frames = [FRAMES[0], FRAMES[0].assign(x=-FRAMES[0].x)]
    fit = pooled("y ~ x + g", lambda model: model.posterior(seed=1), frames)
    draws = np.concatenate([f.idata.posterior["beta"].values.reshape(-1, 4) for f in fit.fits])
    table = fit.coefficients()
    assert_allclose(table[["lower", "upper"]].T, np.quantile(draws, [0.025, 0.975], axis=0))
    assert_allclose(fit.covariance(), np.cov(draws.T))
    assert table["r_hat"].max() < 1.01
    assert fit.diagnose().table["verdict"][0] == "Passed"
    risks = [each.risks({"x": 1})["probability"][0] for each in fit.fits]
    assert fit.risks({"x": 1})["probability"][0] == pytest.approx(np.mean(risks))
    row = fit.predict_interval(pd.DataFrame({"x": [1], "g": "a"})).iloc[1]
    expected = np.quantile(special.expit(draws[:, :2].sum(axis=1)), [0.025, 0.975])
    assert_allclose([row.lower, row.upper], expected)
    fit.save(tmp_path / "fit")
    assert str(pr.load(tmp_path / "fit")) == str(fit)


@pytest.mark.parametrize("term", ["bs(x, df=4)", "center(x)", "scale(x)", "I(x - x.mean())"])
def test_unlike_coefficients_are_refused(term):
    fit = pooled(f"y ~ {term} + g")
    asked = fit.coefficients, fit.covariance, lambda: fit.estimate(lambda b: b["Intercept"])
    for question in (*asked, lambda: fit.test("Intercept")):
        with pytest.raises(pr.DataError, match="cannot be pooled"):
            question()
    with pytest.warns(pr.ProbregWarning, match="cannot be pooled"):
        assert fit.test_terms()["p_value"].isna().tolist() == [True, False]
    assert "cannot be pooled" in " ".join(str(fit).split())
    assert "cannot tell" not in str(fit.paper_table())


def test_centring_changes_no_pooled_effect_or_risk():
    centred, plain = pooled("y ~ center(x) * g"), pooled("y ~ x * g")
    pd.testing.assert_frame_equal(centred.effects(), plain.effects())
    pd.testing.assert_frame_equal(centred.risks({"x": [0, 1]}), plain.risks({"x": [0, 1]}))
    with pytest.raises(pr.DataError, match="cannot be pooled"):
        centred.test("g")


@pytest.mark.filterwarnings("ignore::probreg.SeparationWarning")
@pytest.mark.parametrize("position", [0, 2])
def test_what_is_infinite_in_any_data_set_is_nan_and_named(position):
    frames = list(FRAMES)
    frames[position] = frames[position].assign(y=lambda f: f.y.where(f.g != "c", 0))
    fit = pooled("y ~ x + g", frames=frames)
    with pytest.warns(pr.SeparationWarning, match=r"pooled result for 'g\[T.c\]' is NaN"):
        assert fit.coefficients()["estimate"].isna().tolist() == [False, False, False, True]
    with pytest.warns(pr.SeparationWarning, match=r"pooled result for \(c, 1\)"):
        assert fit.risks("g")["probability"].isna().tolist() == [False, False, True]
    assert fit.contrast({"g": ["b", "c"]}, {"g": "a"})["odds_ratio"].isna().tolist() == [0, 1]
    assert fit.test_terms()["p_value"].isna().tolist() == [False, True]
    assert fit.predict_proba(FRAMES[0])[1].isna().equals(FRAMES[0].g.eq("c").rename(1))
    assert f"In data set {position + 1}: Separation" in " ".join(str(fit).split())


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (lambda f: pr.Model("y ~ z + g", f).mle(), "formula's terms"),
        (lambda f: pr.Model("k ~ x + g", f).mle(), "formula's outcome"),
        (lambda f: pr.Model("y ~ x + g", f.replace({"g": {"a": "A"}})).mle(), "levels of g"),
        (lambda f: pr.Model("y ~ x + g", f[1:]).mle(), "number of rows"),
        (lambda f: pr.Model("y ~ x + g", f).firth(), "method"),
        (lambda f: pr.Model("y ~ x + g", f).mle(robust=True), "standard errors"),
        (lambda f: pr.Model("y ~ x + g", f, offset="z").mle(), "offset="),
        (lambda f: pr.Model("y ~ x + g", f), "not a Model"),
    ],
)
def test_unlike_fits_are_an_error(other, cause):
    with pytest.raises(pr.DataError, match=cause):
        pr.pool([pr.Model("y ~ x + g", FRAMES[0]).mle(), other(FRAMES[1])])


def test_priors_must_be_stated_alike_and_one_fit_is_too_few():
    models = [pr.Model("y ~ x", frame) for frame in FRAMES[:2]]
    with pytest.raises(pr.DataError, match="prior"):
        pr.pool([models[0].map(), models[1].map(pr.Normal(0, 1))])
    with pytest.raises(pr.DataError, match="two or more"):
        pr.pool([models[0].mle()])
    for prior in (pr.ScaledNormal(sd="learn"), {"x": pr.Normal(0, 1)}, pr.ScaledNormal(1)):
        fit = pr.pool(model.map(prior) for model in models)
        own = [each.coefficients()["estimate"] for each in fit.fits]
        assert_allclose(fit.coefficients()["estimate"], np.mean(own, axis=0))


@pytest.mark.parametrize(
    "name",
    ["loglik", "aic", "bic", "influence", "vif", "goodness_of_fit", "evaluate", "cross_validate"],
)
def test_what_has_no_meaning_is_refused_by_name(name):
    with pytest.raises(pr.DataError, match=rf"^{name}.*pooled fit"):
        getattr(pooled("y ~ x"), name)()


def test_tables_plots_and_a_comparison_with_the_complete_cases(tmp_path):
    fit = pooled("y ~ x + g")
    complete = pr.Model("y ~ x + g", FRAMES[0].assign(x=FRAMES[0].x.where(FRAMES[0].z < 1))).mle()
    both = pr.compare(complete=complete, imputed=fit)
    assert_allclose(both.table.query("method == 'imputed'")["upper"], fit.odds_ratios()["upper"])
    both.save(tmp_path / "both")
    assert str(pr.load(tmp_path / "both")) == str(both)
    assert pr.load(tmp_path / "both", FRAMES)["imputed"].risks("g").equals(fit.risks("g"))
    assert "not ranked" in str(both)
    assert "Rubin" in str(both.paper_table())
    row = fit.paper_table(crude=True).frame.iloc[0]
    assert row.crude_upper == pytest.approx(pooled("y ~ x").odds_ratios()["upper"][0])
    assert row.p_value == pytest.approx(fit.test_terms()["p_value"][0])
    spline = pooled("y ~ bs(x, df=4) + g")
    lines = spline.plot_odds_ratios("x", against=0).axes[0].lines
    x, ratios = max((line.get_data() for line in lines), key=lambda data: len(data[0]))
    assert_allclose(ratios, spline.contrast({"x": x}, {"x": 0})["odds_ratio"])
    x, p = spline.plot_probabilities("x", by="g").axes[0].lines[0].get_data()
    assert_allclose(p, spline.predict_proba(pd.DataFrame({"x": x, "g": "a"}))[1])


def test_no_imputed_value_reaches_a_file_or_a_report(tmp_path):
    secret = 4.73219876
    fit = pooled("y ~ x + g", frames=[f.assign(x=f.x.mask(f.index == 0, secret)) for f in FRAMES])
    fit.save(tmp_path / "fit")
    fit.report(tmp_path / "fit.html")
    with zipfile.ZipFile(tmp_path / "fit") as archive:
        saved = b"".join(map(archive.read, archive.namelist()))
    report = (tmp_path / "fit.html").read_bytes()
    assert b"Rubin" in report
    assert b"4.732" not in saved + report
    assert np.float64(secret).tobytes() not in saved


def test_the_df_of_a_design_or_of_clusters_are_not_claimed_for_pooled_intervals():
    frames = [frame.assign(w=1 + frame["site"] % 3) for frame in FRAMES]
    surveyed = pooled("y ~ x", frames=frames, survey=pr.Survey("w", psu="site"))
    for fit in surveyed, pooled("y ~ x", lambda model: model.mle(cluster="site")):
        assert (fit.coefficients()["df"] < 19).all()
        for shown in fit, fit.paper_table():
            words = " ".join(str(shown).split())
            assert "19 df before pooling" in words
            assert "t on 19" not in words


def test_copies_of_one_data_set_do_not_pass_for_enough_imputations():
    def verdict(fit):
        return next(check for check in fit.diagnose().checks if check.check == "Imputations")

    same = verdict(pooled("y ~ x", frames=[FRAMES[0]] * 3))
    assert same.verdict == "Warning"
    assert "own seed" in same.finding
    assert "own seed" not in verdict(pooled("y ~ x")).finding


def test_a_level_or_a_domain_that_differs_between_data_sets_has_a_way_out():
    with pytest.raises(pr.DataError, match=r"levels of g.*merge it"):
        pooled("y ~ g", frames=[FRAMES[0], FRAMES[1].replace({"g": {"c": "b"}})])
    frames = [frame.assign(w=1.0, high=frame["x"] > 0) for frame in FRAMES]
    with pytest.raises(pr.DataError, match="domain must not depend on an imputed value"):
        pooled("y ~ z", frames=frames, survey=pr.Survey("w", psu="site", domain="high"))


def test_loading_names_the_data_set_that_is_out_of_order(tmp_path):
    pooled("y ~ x").save(tmp_path / "fit")
    with pytest.raises(pr.DataError, match="Data set 3 of 4, in the order"):
        pr.load(tmp_path / "fit", [FRAMES[i] for i in (0, 1, 3, 2)])
