"""The paper table's numbers, against statsmodels and plain counts."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from cases import simulated
from scipy import stats
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.miscmodels.ordinal_model import OrderedModel

import probreg as pr

RATIO = ["odds_ratio", "lower", "upper"]
CRUDE = [f"crude_{name}" for name in RATIO]
FORMULA = "y ~ age + smoker + region"


def row(table, variable, level=""):
    frame = table.frame
    (position,) = np.flatnonzero((frame.variable == variable) & (frame.level == level))
    return frame.iloc[position]


def assert_ratio(found, peer, name, step=1, rtol=1e-5):
    expected = np.exp(step * np.array([peer.params[name], *peer.conf_int().loc[name]]))
    np.testing.assert_allclose(found.astype(float), expected, rtol=rtol)


def glm(formula, frame, fitting=None, **options):
    model = smf.glm(formula, frame, family=sm.families.Binomial(), **options)
    return model.fit(tol=1e-12, **(fitting or {}))


def test_crude_and_adjusted_share_rows_weights_and_offset():
    frame = simulated()
    frame.loc[:40, "age"] = np.nan
    fit = pr.Model(FORMULA, frame, weights="count", offset="shift").mle()
    table, used = fit.paper_table(crude=True, per={"age": 10}), frame.dropna()
    options = {"freq_weights": used["count"], "offset": used["shift"]}
    full, alone, null, rest = (
        glm(each, used, **options) for each in (FORMULA, "y ~ region", "y ~ 1", "y ~ age + smoker")
    )
    north = row(table, "region", "north")
    assert_ratio(north[RATIO], full, "region[T.north]")
    assert_ratio(north[CRUDE], alone, "region[T.north]")
    assert_ratio(row(table, "age, per 10")[CRUDE], glm("y ~ age", used, **options), "age", 10)
    assert north.p_value == pytest.approx(stats.chi2.sf(rest.deviance - full.deviance, 2))
    assert north.crude_p_value == pytest.approx(stats.chi2.sf(null.deviance - alone.deviance, 2))
    for (variable, level), rows in {
        ("region", "east"): used[used.region == "east"],
        ("smoker", "1"): used[used.smoker == 1],
        ("age, per 10", ""): used,
    }.items():
        found = row(table, variable, level)
        assert (found.n, found.events) == (rows["count"].sum(), rows["count"] @ rows.y)
    assert list(row(table, "region", "east")[["kind", "odds_ratio"]]) == ["reference", 1]


@pytest.mark.parametrize("as_array", [False, True])
def test_crude_keeps_the_clusters(as_array):
    frame = simulated().assign(site=np.arange(300) % 30)
    fit = pr.Model(FORMULA, frame).mle(cluster=frame.site.to_numpy() if as_array else "site")
    clusters = {"groups": frame.site, "use_correction": False}
    peer = glm("y ~ smoker", frame, {"cov_type": "cluster", "cov_kwds": clusters})
    reach = stats.t.ppf(0.975, 29) * peer.bse["smoker"] * np.sqrt(30 / 29)
    found = row(fit.paper_table(crude=True), "smoker", "1")[CRUDE].astype(float)
    np.testing.assert_allclose(np.log(found), peer.params["smoker"] + np.array([0, -reach, reach]))


def test_sampling_weights_leave_counts_unweighted():
    frame = simulated()
    table = pr.Model(FORMULA, frame, sampling_weights="dose").mle().paper_table(crude=True)
    found, rows = row(table, "smoker", "1"), frame[frame.smoker == 1]
    assert (found.n, found.events) == (len(rows), rows.y.sum())
    assert f"({100 * np.average(rows.y, weights=rows.dose):.1f})" in str(table)
    peer = glm("y ~ smoker", frame, {"cov_type": "HC0"}, var_weights=frame.dose)
    assert_ratio(found[CRUDE], peer, "smoker")


def test_trials_count_as_their_rows():
    frame = simulated()
    cells = frame.groupby(["smoker", "region"], as_index=False).y.agg(y="sum", n="size")
    single, grouped = (
        pr.Model("y ~ smoker + region", rows, trials=trials).mle().paper_table(crude=True).frame
        for rows, trials in ((frame, None), (cells, "n"))
    )
    pd.testing.assert_frame_equal(single, grouped)


def test_softmax_has_a_block_for_each_outcome():
    frame = simulated(classes=3)
    table = pr.Model(FORMULA, frame).mle().paper_table(crude=True)
    peer = smf.mnlogit("y ~ smoker", frame).fit(disp=0)
    found = table.frame.query("variable == 'smoker' and level == '1'")
    np.testing.assert_allclose(found.crude_odds_ratio, np.exp(peer.params.loc["smoker"]))
    assert list(found.events) == list(pd.crosstab(frame.smoker, frame.y).loc[1, [1, 2]])
    np.testing.assert_allclose(found.crude_p_value, peer.llr_pvalue, rtol=1e-5)
    assert "2 vs 0" in str(table) and "over all outcomes" in " ".join(str(table).split())


def test_ordinal():
    frame = simulated(classes=3)
    fit = pr.Model("y ~ age + each_cut(smoker)", frame, ordinal=True).mle()
    table = fit.paper_table(crude=True)
    peer = OrderedModel(frame.y, frame[["age"]], distr="logit").fit(method="newton", disp=0)
    assert_ratio(row(table, "age, per unit")[CRUDE], peer, "age", rtol=1e-4)
    by_cut = [np.exp(glm(f"I(1 * (y > {k})) ~ smoker", frame).params["smoker"]) for k in (0, 1)]
    np.testing.assert_allclose(table.frame.query("level == '1'").crude_odds_ratio, by_cut)
    assert table.frame.events.isna().all()


def test_sets():
    frame = simulated().assign(stratum=np.arange(300) // 4)
    table = pr.Model(FORMULA, frame, sets="stratum").mle().paper_table(crude=True)
    used = frame[frame.groupby("stratum").y.transform("nunique") == 2]
    peer = ConditionalLogit(used.y, used[["smoker"]], groups=used.stratum)
    found = row(table, "smoker", "1")
    assert_ratio(found[CRUDE], peer.fit(method="newton", disp=0), "smoker", rtol=1e-4)
    assert found.n == used.smoker.sum()


@pytest.mark.parametrize("method", ["mle", "map"])
@pytest.mark.filterwarnings("ignore:The fit is on the boundary")
def test_crude_keeps_the_groups_and_only_its_own_slopes(method):
    rng = np.random.default_rng(0)
    frame = simulated().assign(who=[f"person{i % 25}" for i in range(300)])
    frame["y"] = rng.logistic(size=300) < rng.normal(0, 1.5, 25)[np.arange(300) % 25] + frame.smoker
    full, alone = (
        getattr(pr.Model(formula, frame), method)()
        for formula in ("y ~ dose + smoker + (1 + dose || who)", "y ~ smoker + (1 | who)")
    )
    table = full.paper_table(crude=True)
    found = row(table, "smoker", "1")[CRUDE].astype(float)
    np.testing.assert_allclose(found, alone.odds_ratios()[RATIO].iloc[0], rtol=1e-4)
    assert "who (25 groups)" in table.to_html() and "person" not in table.to_html()


def test_crude_keeps_the_prior_and_the_method():
    frame = simulated(60)
    prior = {"smoker": pr.Normal(1, 0.2), "region[T.north]": pr.Normal(0, 1)}
    model, alone = pr.Model(FORMULA, frame), pr.Model("y ~ smoker", frame)
    own = {"smoker": prior["smoker"]}
    for fit, expected, rtol in [
        (model.map(prior), alone.map(own), 1e-8),
        (model.gradient_descent(prior=prior), alone.map(own), 1e-4),
        (model.posterior(prior, seed=1), alone.map(own), 0.05),
        (model.firth(), alone.firth(), 1e-6),
    ]:
        table = fit.paper_table(crude=True)
        found = row(table, "smoker", "1")[CRUDE].astype(float)
        np.testing.assert_allclose(found, expected.odds_ratios()[RATIO].iloc[0], rtol=rtol)
        assert "[T." not in str(table)


def test_arrays_dask_and_saved_fits_agree(tmp_path):
    import dask.dataframe as dd

    frame, formula = simulated(), "y ~ age + smoker"
    fit = pr.Model(formula, frame).mle(robust=True)
    fit.save(tmp_path / "fit")
    for other in [
        pr.Model.from_arrays(frame[["age", "smoker"]], frame.y).mle(robust=True),
        pr.Model(formula, dd.from_pandas(frame, npartitions=2)).mle(robust=True),
        pr.load(tmp_path / "fit", data=frame),
    ]:
        pd.testing.assert_frame_equal(*(f.paper_table(crude=True).frame for f in (fit, other)))
    bare = pr.load(tmp_path / "fit")
    peer = glm(formula, frame, {"cov_type": "HC0"})
    assert_ratio(row(bare.paper_table(), "age, per unit")[RATIO], peer, "age")
    with pytest.raises(pr.DataError, match="crude odds ratio needs the training rows"):
        bare.paper_table(crude=True)
    pr.Model(formula, frame).map(pr.ScaledNormal(1)).save(tmp_path / "map")
    with pytest.raises(pr.DataError, match="prior= that this fit was given"):
        pr.load(tmp_path / "map", data=frame).paper_table(crude=True)


def test_an_interaction_is_not_passed_off_as_an_odds_ratio():
    frame, formula = simulated(), "y ~ age * region"
    table = pr.Model(formula, frame).mle().paper_table(crude=True, per={"age": 10})
    product = row(table, "age × region", "age per 10 × region (south vs east)")
    assert_ratio(product[RATIO], glm(formula, frame), "age:region[T.south]", 10)
    assert product.kind == "interaction" and np.isnan(product.crude_odds_ratio)
    assert row(table, "age, per 10").condition == "where region is east"
    assert row(table, "region", "north").condition == "where age is 0"
    assert_ratio(row(table, "age, per 10")[CRUDE], glm("y ~ age", frame), "age", 10)
    nested = pr.Model("y ~ region + region:smoker", frame).mle().paper_table()
    north = row(nested, "region × smoker", "smoker (1 vs 0), where region is north")
    assert_ratio(north[RATIO], glm("y ~ smoker", frame[frame.region == "north"]), "smoker")
    assert north.kind == "ratio"


@pytest.mark.parametrize(
    ("terms", "kind"),
    [
        ("bs(age, df=3)", "curve"),
        ("age + I(age ** 2)", "curve"),
        ("C(region, contr.sum)", "no reference"),
        ("C(region, contr.helmert)", "no reference"),
        ("C(region, contr.diff)", "no reference"),
        ("0 + region", "no reference"),
    ],
)
def test_other_coefficients_get_no_ratio(terms, kind):
    frame = simulated()
    table = pr.Model(f"y ~ {terms} + smoker", frame).mle().paper_table(crude=True)
    others = table.frame.query("variable != 'smoker'")
    assert set(others.kind) == {kind} and others[RATIO + CRUDE].isna().all(axis=None)
    assert_ratio(row(table, "smoker", "1")[CRUDE], glm("y ~ smoker", frame), "smoker")


def test_true_and_false_read_as_yes_and_no():
    frame = simulated().assign(flag=lambda rows: rows.smoker == 1)
    table = pr.Model("y ~ flag + I(age >= 60)", frame).mle().paper_table(labels={"age": "Age"})
    assert row(table, "flag", "Yes").n == frame.flag.sum()
    assert row(table, "Age >= 60", "No").events == frame.y[frame.age < 60].sum()


def test_another_baseline_comes_first():
    frame = simulated()
    table = pr.Model("y ~ C(region, contr.treatment('south'))", frame).mle().paper_table()
    assert list(table.frame.level) == ["south", "east", "north"]
    peer = glm("y ~ C(region, Treatment('south'))", frame)
    assert_ratio(row(table, "region", "east")[RATIO], peer, peer.params.index[1])


def test_separated_and_aliased_terms_are_marked():
    frame = simulated().assign(twice=lambda rows: 2 * rows.age, one="a")
    frame.loc[frame.region == "south", "y"] = 1
    with pytest.warns(pr.ProbregWarning):
        fit = pr.Model("y ~ age + twice + region + C(one)", frame).mle()
    table = fit.paper_table(crude=True)
    lines = {line.split(" | ")[0]: line for line in table.to_markdown().splitlines()}
    assert lines["| &emsp;south"].count("∞)§") == 2
    assert "—¶" in lines["| twice, per unit"] and ")¶" in lines["| age, per unit"]
    assert np.isnan(row(table, "one", "a").odds_ratio) and "[T." not in str(table)


def test_a_comparison_has_one_reference_and_one_crude_column():
    frame = simulated()
    basic, full = pr.Model("y ~ smoker", frame), pr.Model(FORMULA, frame, reference=1)
    both = pr.compare(basic=basic.mle(), full=full.mle(), mode=full.map())
    table = both.paper_table(crude=True, interval="profile").frame
    north = table.query("method == 'full' and level == 'north'").iloc[0]
    for column, formula in (("odds_ratio", FORMULA), ("crude_odds_ratio", "y ~ region")):
        assert north[column] == pytest.approx(np.exp(glm(formula, frame).params["region[T.north]"]))
    assert north.events == frame.query("region == 'north'").y.sum()
    assert north.lower < north.odds_ratio < north.upper
    fewer = pr.compare(basic.mle(), pr.Model("y ~ smoker", frame[:200]).mle())
    assert fewer.paper_table().frame.n.isna().all()
    with pytest.raises(pr.DataError, match="different rows"):
        fewer.paper_table(crude=True)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"labels": {"agee": "Age"}}, "Did you mean 'age'"),
        ({"labels": {("region", "west"): "West"}}, "level of 'region'"),
        ({"labels": {"smoker": {1: "Yes"}}}, "pair as its key"),
        ({"labels": ["age"]}, "must be a dict"),
        ({"per": {"region": 2}}, "for per="),
        ({"per": {"age": 0}}, "not 0"),
        ({"crude": "yes"}, "True or False"),
        ({"interval": "exact"}, "interval 'exact'"),
        ({"level": 95}, "level"),
    ],
)
def test_bad_keywords_are_named(keywords, cause):
    with pytest.raises(pr.DataError, match=cause):
        pr.Model(FORMULA, simulated()).mle().paper_table(**keywords)
