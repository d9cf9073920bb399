"""vif(), goodness_of_fit(), the binned plots and the list of checks."""

import html

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from cases import design_case

import probreg as pr


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def frame():
    rng = np.random.default_rng(1)
    a, b = rng.normal(size=(2, 400))
    latent = a - 0.5 * b + rng.logistic(size=400)
    columns = {"y": 1 * (latent > 0), "k": np.digitize(latent, [-1, 1]), "a": a, "b": b}
    columns |= {"s": np.arange(400) // 4, "w": rng.integers(1, 4, 400), "f": list("uv") * 200}
    return pd.DataFrame(columns | {"events": rng.binomial(9, pr.sigmoid(a))})


def warned(fit):
    table = fit.diagnose().table.query("verdict == 'Warning'")
    return dict(zip(table.check, table.finding, strict=True))


def test_gvif_agrees_with_car():
    frame, answers = design_case("birthwt_diagnostics")
    fit = pr.Model(answers["formula"], frame).mle()
    table, expected = fit.vif().set_index("term"), pd.DataFrame(answers["gvif"])
    assert table.gvif[expected.term].to_numpy() == pytest.approx(expected.gvif, rel=1e-5)
    assert table.df[expected.term].tolist() == [1, 1, 2, 1, 1]
    assert fit.diagnose().passed


def test_gvif_of_many_classes_agrees_with_statsmodels(frame):
    import statsmodels.formula.api as smf

    frame["c"] = frame.a + frame.w
    covariance = smf.mnlogit("k ~ a + c", frame).fit(disp=0).cov_params().to_numpy()
    a, c, both = (np.linalg.det(covariance[np.ix_(i, i)]) for i in ([1, 4], [2, 5], [1, 2, 4, 5]))
    assert pr.Model("k ~ a + c", frame).mle().vif().gvif.tolist() == pytest.approx(
        [a * c / both] * 2
    )


def test_an_aliased_term_has_no_gvif_and_is_named(frame):
    with pytest.warns(pr.CollinearityWarning):
        fit = pr.Model("y ~ a + b + one", frame.assign(one=1.0)).mle()
    with pytest.warns(pr.ProbregWarning, match="GVIF of 'one'"):
        gvif = fit.vif().gvif
    assert gvif[:2].tolist() == pytest.approx(
        pr.Model("y ~ a + b", frame).mle().vif().gvif.tolist()
    )


def test_trials_agree_with_r_even_when_saved(tmp_path):
    frame, answers = design_case("menarche")
    pr.Model(answers["formula"], frame, **answers["options"]).mle().save(tmp_path / "fit")
    table = pr.load(tmp_path / "fit").goodness_of_fit().set_index("test")
    expected = {name: answers[name] for name in ("pearson", "deviance")}
    assert table.statistic.to_dict() == pytest.approx(expected, rel=1e-5)
    assert (table.df == answers["residual_df"]).all()
    # The youngest girls are expected to have 0.76 events.
    assert table.small_counts.all()


@pytest.mark.parametrize(
    ("outcome", "ordinal", "scores", "df"),
    [("y", False, [0, 1], 8), ("k", False, [0, 1, 1], 16), ("k", True, [0, 1, 2], 17)],
)
def test_hosmer_lemeshow_is_that_of_deciles_of_repeated_rows(frame, outcome, ordinal, scores, df):
    fit = pr.Model(f"{outcome} ~ a + b", frame, weights="w", ordinal=ordinal).mle()
    rows = frame.loc[frame.index.repeat(frame.w)].reset_index()
    p = fit.predict_proba(rows)
    deciles = pd.qcut((p @ scores).round(12), 10, labels=False)
    observed, expected = pd.crosstab(deciles, rows[outcome]), p.groupby(deciles).sum()
    statistic = ((observed.to_numpy() - expected) ** 2 / expected).to_numpy().sum()
    row = fit.goodness_of_fit().iloc[0]
    assert (row.test, row.statistic, row.df) == ("hosmer_lemeshow", pytest.approx(statistic), df)


MODELS = {
    "binary": ("y ~ a + b", {}),
    "intercept": ("y ~ 1", {}),
    "softmax": ("k ~ a + b", {}),
    "ordinal": ("k ~ a + each_cut(f)", {"ordinal": True}),
    "trials": ("events ~ a + b", {"trials": 9, "weights": "w"}),
    "sets": ("y ~ a + b", {"sets": "s"}),
    "sampled": ("y ~ a + b", {"sampling_weights": "w"}),
    "groups": ("y ~ a + b + (1 | s)", {}),
    "ordinal groups": ("k ~ a + b + (1 | s)", {"ordinal": True}),
    "softmax groups": ("k ~ a + b + (1 | s)", {}),
}
REFUSED = {"sets": "sets=", "sampled": "sampling weights", "intercept": "three groups of risk"}
CELLS = [(name, "mle") for name in MODELS]
CELLS += [(name, "map") for name in ("softmax", "ordinal", "trials", "sets", "groups")]
CELLS += [("binary", "firth"), ("softmax", "posterior"), ("sets", "posterior")]


@pytest.mark.filterwarnings("ignore:The fit is on the boundary")
@pytest.mark.parametrize(("name", "method"), CELLS)
def test_each_check_works_or_is_refused_by_name(frame, name, method):
    formula, options = MODELS[name]
    settings = {"seed": 1} if method == "posterior" else {}
    fit = getattr(pr.Model(formula, frame, **options), method)(**settings)
    assert set(warned(fit)) <= {"Groups", "Laplace approximation"}
    assert (fit.influence().leverage.dropna() > 0).sum() > 300
    assert fit.vif().gvif.between(1 - 1e-9, 2).all()
    for variable in (None, "b", "f"):
        assert fit.plot_residuals(variable).axes[0].lines[1].get_ydata().size
    if cause := "group-level" if "groups" in name else REFUSED.get(name):
        with pytest.raises(pr.DataError, match=cause):
            fit.goodness_of_fit()
    else:
        assert fit.goodness_of_fit().statistic.gt(0).all()


def test_each_fault_is_found_by_its_own_check(frame):
    close = frame.assign(c=frame.a + 0.1 * frame.w)
    assert "'a', 'c'" in warned(pr.Model("y ~ a + b + c", close).mle())["Collinearity"]
    assert not warned(pr.Model("y ~ a * b + I(a**2)", frame.assign(a=frame.a + 50)).mle())
    small = pr.Model("y ~ a + b + w + f", frame[:30])
    assert "firth()" in warned(small.mle())["Few events"]
    assert "Few events" not in warned(small.firth())
    latent = frame.a + np.random.default_rng(0).logistic(size=400)
    uneven = frame.assign(k=1 * (latent > -1) + (latent + 1.5 * (frame.f == "u") > 1))
    for fit in (model := pr.Model("k ~ a + f", uneven, ordinal=True)).mle(), model.map():
        assert "slope of 'f' differs" in warned(fit)["Proportional odds"]
    assert not warned(pr.Model("k ~ a + each_cut(f)", uneven, ordinal=True).mle())
    with pytest.warns(pr.ProbregWarning, match="only 3 groups"):
        grouped = pr.Model("y ~ a + (1 | w)", frame).map()
    assert "only 3 groups" in warned(grouped)["Groups"]


@pytest.mark.parametrize("code", [30, 99_999])
def test_the_report_shows_the_list_and_no_row(frame, tmp_path, code):
    frame.loc[frame.y.idxmin(), "a"] = code
    fit = pr.Model("y ~ a + b", frame.set_axis([f"patient{i}" for i in range(400)])).mle()
    assert warned(fit)["Influential rows"].startswith("1 row is")
    fit.report(tmp_path / "report.html")
    page = html.unescape((tmp_path / "report.html").read_text("utf-8"))
    assert all(finding in page for finding in fit.diagnose().table.finding)
    assert "patient" not in page


def test_binned_residuals_are_means_of_bins(frame):
    fit = pr.Model("y ~ a", frame).mle()
    residuals = (
        (frame.y - fit.predict_proba()[1]).groupby(pd.qcut(frame.b, 20, labels=False)).mean()
    )
    points = np.vstack([line.get_xydata() for line in fit.plot_residuals("b").axes[0].lines[1:]])
    assert points[points[:, 0].argsort(), 1] == pytest.approx(residuals.to_numpy())
    with pytest.raises(pr.DataError, match="nothing"):
        fit.plot_residuals("nothing")
    with pytest.raises(pr.DataError, match="No bin has 5"):
        pr.Model("y ~ a", frame.assign(id=frame.index.map("p{}".format))).mle().plot_residuals("id")


def test_curves_show_observed_shares_but_no_small_bin(frame):
    def marks(figure):
        return np.asarray(figure.axes[0].collections[-1].get_offsets())

    own = frame[frame.f == "v"]
    expected = own.groupby(pd.qcut(own.a, 10, labels=False))[["a", "y"]].mean().to_numpy()
    assert marks(pr.Model("y ~ a + f", frame).mle().plot_probabilities("a", "f")) == pytest.approx(
        expected
    )
    frame.loc[:2, "f"] = "z"
    fit = pr.Model("y ~ a + f", frame).map()
    shares = marks(fit.plot_probabilities("f", observed=True))[:, 1]
    assert shares == pytest.approx(frame.groupby("f").y.mean()[:2].to_numpy())
    assert len(fit.plot_probabilities("f").axes[0].collections) == 1


def test_sandwich_errors_are_the_way_out_of_overdispersion(frame):
    rng, rows = np.random.default_rng(0), frame[:40]
    rows = rows.assign(events=rng.binomial(500, pr.sigmoid(rows.a + rng.normal(0, 0.5, 40))))
    model = pr.Model("events ~ a", rows, trials=500)
    assert "robust=True" in warned(model.mle())["Overdispersion"]
    assert model.mle(robust=True).diagnose().passed
