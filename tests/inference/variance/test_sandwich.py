"""Robust and clustered errors, and sampling weights."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from cases import beside, reference_model, simulated
from numpy.testing import assert_allclose
from scipy import sparse, stats

import probreg as pr

FORMULA = "y ~ region + age"


def sites(rows=300, classes=2):
    return simulated(rows, classes).assign(site=np.arange(rows) % 11)


def errors(model, **keywords):
    return model.mle(**keywords).coefficients().std_error.to_numpy()


@pytest.mark.parametrize("name", ["birthwt", "ucb_admissions"])
def test_hc0_agrees_with_r(name):
    model, answers = reference_model(name)
    table = beside(model.mle(robust=True).coefficients(), answers["hc0"])
    assert_allclose(table.std_error, table.std_error_r, rtol=1e-5)


def test_clusters_agree_with_r():
    model, answers = reference_model("bacteria")
    fit = model.mle(cluster=answers["cluster"]["column"])
    table = beside(fit.coefficients(), answers["cluster"]["std_errors"])
    assert_allclose(table.std_error, table.std_error_r, rtol=1e-5)
    assert f"{answers['cluster']['n_clusters']} clusters" in fit._describe().how


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("formula", [FORMULA, "y ~ region"], ids=["distinct", "repeated"])
@pytest.mark.filterwarnings("ignore:There are too few clusters. 11 for 12")
def test_agrees_with_the_scores_of_statsmodels(classes, formula):
    frame = sites(1_000, classes)
    theirs = smf.mnlogit(formula, frame).fit(disp=0)
    beta = theirs.params.to_numpy().ravel(order="F")
    influence = theirs.model.score_obs(beta) @ np.linalg.inv(theirs.model.hessian(beta))
    by_site = pd.DataFrame(influence).groupby(frame.site).sum()
    model = pr.Model(formula, frame)
    assert_allclose(errors(model, robust=True) ** 2, (influence**2).sum(axis=0), rtol=1e-5)
    assert_allclose(errors(model, cluster="site") ** 2, (by_site**2).sum() * 11 / 10, rtol=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("keywords", [{"robust": True}, {"cluster": "site"}])
def test_counts_equal_repeated_rows(classes, keywords):
    frame = sites(classes=classes)
    frame.loc[frame.site == 3, "count"] = 0
    repeated = pr.Model(FORMULA, frame.loc[frame.index.repeat(frame["count"])])
    counted = pr.Model(FORMULA, frame, weights="count")
    assert_allclose(errors(counted, **keywords), errors(repeated, **keywords), rtol=1e-5)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_sampling_weights_always_give_sandwich_errors(scale):
    frame = sites()
    theirs = smf.glm(
        FORMULA, frame, family=sm.families.Binomial(), var_weights=frame.dose, offset=frame["shift"]
    ).fit(cov_type="HC0", tol=1e-12)
    model = pr.Model(FORMULA, frame, sampling_weights=frame.dose * scale, offset="shift")
    table = model.mle().coefficients()
    assert_allclose(table.estimate, theirs.params, rtol=1e-6)
    assert_allclose(table.std_error, theirs.bse, rtol=1e-5)
    alone = errors(model, cluster=np.arange(300))
    assert_allclose(alone, theirs.bse * np.sqrt(300 / 299), rtol=1e-5)


def test_four_clusters_use_t_on_three_degrees_of_freedom():
    with pytest.warns(pr.ProbregWarning, match="too few clusters: 4 for 4"):
        table = pr.Model(FORMULA, sites()).mle(cluster=np.arange(300) % 4).coefficients()
    assert_allclose((table.upper - table.estimate) / table.std_error, stats.t.ppf(0.975, 3))
    assert_allclose(table.p_value, 2 * stats.t.sf(abs(table.estimate / table.std_error), 3))


def test_clusters_follow_their_rows_past_dropped_ones():
    frame = sites()
    frame.loc[::9, ["age", "site"]] = np.nan
    model, expected = pr.Model(FORMULA, frame), pr.Model(FORMULA, frame.dropna())
    for cluster in ("site", frame.site.to_numpy(), frame.site.astype("string")):
        assert_allclose(errors(model, cluster=cluster), errors(expected, cluster="site"))


def test_separated_rows_add_nothing():
    frame = sites()
    frame.loc[frame.region == "south", "y"] = 0
    rest = pr.Model(FORMULA, frame[frame.region != "south"])
    for keywords in ({"robust": True}, {"cluster": "site"}):
        with pytest.warns(pr.SeparationWarning):
            ours = errors(pr.Model(FORMULA, frame), **keywords)
        assert_allclose(ours, np.insert(errors(rest, **keywords), 2, np.nan), rtol=1e-5)


def test_dask_and_sparse_rows_give_the_same_errors():
    dask_frames = pytest.importorskip("dask.dataframe")
    frame = sites(classes=3).sort_values("site")
    local = pr.Model("y ~ age + smoker", frame)
    remote = pr.Model("y ~ age + smoker", dask_frames.from_pandas(frame, 3, sort=False))
    thin = pr.Model.from_arrays(sparse.csr_array(frame[["age", "smoker"]].to_numpy()), frame.y)
    for model, cluster in ((remote, "site"), (thin, frame.site)):
        assert_allclose(errors(model, robust=True), errors(local, robust=True), rtol=1e-5)
        assert_allclose(errors(model, cluster=cluster), errors(local, cluster="site"), rtol=1e-5)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"cluster": np.zeros(300)}, "one cluster"),
        ({"cluster": "smoker"}, "'smoker' would be 0"),
        ({"cluster": [None, *range(299)]}, "missing in row 0"),
        ({"cluster": "sight"}, "Did you mean 'site'"),
        ({"cluster": [1, 2]}, "2 values, but there are 300 rows"),
        ({"robust": "HC3"}, "robust must be True"),
    ],
)
def test_errors_that_cannot_be_had_name_the_cause(keywords, cause):
    with pytest.raises(pr.DataError, match=cause):
        pr.Model("y ~ smoker", sites()).mle(**keywords)


def test_what_needs_a_likelihood_is_refused():
    frame = sites()
    for fit, cause in (
        (pr.Model(FORMULA, frame).mle(cluster="site"), "clustered"),
        (pr.Model(FORMULA, frame, sampling_weights="dose").mle(), "sampling weights"),
    ):
        for criterion in ("aic", "bic"):
            with pytest.raises(pr.DataError, match=cause):
                getattr(fit, criterion)
        with pytest.raises(pr.DataError, match=cause):
            fit.odds_ratios(interval="profile")
        assert "AIC" not in dict(fit._describe().facts)


@pytest.mark.parametrize("as_array", [False, True])
def test_terms_that_describe_one_cluster_have_no_clustered_error(as_array):
    frame = sites()
    with pytest.warns(pr.ProbregWarning, match="each describe a single one"):
        fit = pr.Model("y ~ age + C(site)", frame).mle(cluster=frame.site if as_array else "site")
    table = fit.coefficients().set_index("term")
    x = np.column_stack([frame.age, np.eye(11)[frame.site]])
    p = fit.predict_proba()[1].to_numpy()
    scores = np.eye(11)[frame.site].T @ (x * (frame.y.to_numpy() - p)[:, None])
    influence = scores @ np.linalg.inv(x.T * p * (1 - p) @ x)[0]
    assert_allclose(table.std_error["age"], np.sqrt(influence @ influence * 1.1), rtol=1e-5)
    assert table.std_error.drop("age").isna().all()
    assert list(fit.effects().std_error.notna()) == [True] + [False] * 10
    assert fit.predict_interval().lower.isna().all()
    with pytest.warns(pr.ProbregWarning, match="no Wald test"):
        assert list(fit.test_terms().p_value.notna()) == [True, False]


def test_labels_that_repeat_across_strata_give_too_few_clusters():
    frame = simulated().assign(stratum=lambda f: f.index // 20, psu=lambda f: f.index % 3)
    frame["unit"] = 10 * frame.stratum + frame.psu
    model = pr.Model("y ~ age + region + smoker", frame, sampling_weights="dose")
    message = "too few clusters: 3 for 5 coefficients.*repeat across strata: give"
    with pytest.warns(pr.ProbregWarning, match=message):
        fit = model.mle(cluster="psu")
    assert "too few clusters" in " ".join(str(fit).split())
    assert "too few" not in " ".join(str(model.mle(cluster="unit")).split())
