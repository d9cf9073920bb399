import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from cases import simulated
from matplotlib import pyplot as plt
from sklearn.datasets import load_iris

import probreg as pr

FORMULA = "y ~ age + dose"


@pytest.fixture(scope="module")
def frame():
    return simulated(classes=3).assign(y=lambda rows: np.array(["a", "b", "c"])[rows.y])


@pytest.fixture(scope="module")
def fit(frame):
    return pr.Model(FORMULA, frame, weights="count").one_vs_rest()


@pytest.fixture(scope="module")
def expected(frame):
    x, family = sm.add_constant(frame[["age", "dose"]]), sm.families.Binomial()
    return {
        label: sm.GLM(frame.y == label, x, family, freq_weights=frame["count"]).fit(tol=1e-12)
        for label in "abc"
    }


def test_each_class_has_its_own_logistic_regression(fit, expected):
    table = fit.coefficients()
    assert list(fit) == table.outcome.unique().tolist() == ["a", "b", "c"]
    for label, result in expected.items():
        rows = table[table.outcome == label]
        np.testing.assert_allclose(rows.estimate, result.params, rtol=1e-6)
        np.testing.assert_allclose(rows.std_error, result.bse, rtol=1e-5)
        assert fit[label].loglik == pytest.approx(result.llf)
        assert fit[label].evaluate().log_loss == pytest.approx(-result.llf / fit.nobs)
    ratios = fit.odds_ratios(per={"age": 10}).query("term == 'age'").odds_ratio
    np.testing.assert_allclose(ratios, [np.exp(10 * r.params["age"]) for r in expected.values()])
    with pytest.raises(pr.DataError, match="'a', 'b', 'c'"):
        fit["z"]


def test_raw_probabilities_miss_one_and_normalised_ones_are_scored(fit, expected, frame):
    raw = pd.DataFrame({label: result.fittedvalues for label, result in expected.items()})
    np.testing.assert_allclose(fit.predict_proba(normalize=False), raw, atol=1e-8)
    assert (raw.sum(axis=1) - 1).abs().max() > 0.01
    p = raw.div(raw.sum(axis=1), axis=0)
    np.testing.assert_allclose(fit.predict_proba(frame), p, atol=1e-8)
    assert fit.predict().tolist() == p.idxmax(axis=1).tolist()
    loglik = frame["count"] @ np.log((p * pd.get_dummies(frame.y)).sum(axis=1))
    assert fit.loglik == pytest.approx(loglik)
    for scores in (fit.evaluate(), fit.evaluate(frame)):
        assert scores.log_loss == pytest.approx(-loglik / frame["count"].sum())


def test_missing_and_extreme_rows_keep_their_place(fit):
    new = pd.DataFrame({"age": [np.nan, 1e7, -1e7], "dose": 1.0}, index=list("xyz"))
    p = fit.predict_proba(new)
    assert p.loc["x"].isna().all() and pd.isna(fit.predict(new)["x"])
    np.testing.assert_allclose(p.loc[["y", "z"]].sum(axis=1), 1)
    assert fit.predict_proba(new[:1]).isna().all(axis=None)


def test_with_two_classes_it_is_logistic_regression():
    frame = simulated()
    model = pr.Model(FORMULA, frame)
    raw = model.one_vs_rest().predict_proba(normalize=False)
    pd.testing.assert_frame_equal(raw, model.mle().predict_proba())
    assert model.one_vs_rest().coefficients().outcome.dtype == np.int64
    with pytest.raises(pr.DataError, match="offset"):
        pr.Model(FORMULA, frame, offset="shift").one_vs_rest()


def test_a_separated_class_is_named():
    iris = load_iris()
    with pytest.warns(pr.SeparationWarning, match="'setosa' from 'not setosa'"):
        fit = pr.Model.from_arrays(iris.data[:, 2], iris.target_names[iris.target]).one_vs_rest()
    assert set(fit.predict_proba(normalize=False)["setosa"]) == {0, 1}
    assert np.isfinite(fit.loglik)


def test_the_summary_and_the_plot_name_the_direction(fit):
    figure = fit.plot()
    titles = [" ".join(axes.get_title().split()) for axes in figure.axes]
    plt.close(figure)
    assert titles == ["a vs the rest", "b vs the rest", "c vs the rest"]
    assert all(title in str(fit) for title in titles) and "Softmax" not in str(fit)


@pytest.mark.parametrize("outcome", ["y", "y.str.lower()"])
def test_one_classs_fit_scores_new_rows_with_their_original_labels(frame, expected, outcome):
    fit, new = pr.Model(f"{outcome} ~ age + dose", frame, weights="count").one_vs_rest(), frame[:80]
    p = expected["b"].fittedvalues[:80]
    loss = -np.average(np.log(np.where(new.y == "b", p, 1 - p)), weights=new["count"])
    assert fit["b"].evaluate(new).log_loss == pytest.approx(loss)
    merged = np.where(new.y == "b", "b", "not b")
    assert fit["b"].evaluate(new, y=merged).log_loss == pytest.approx(loss)
    with pytest.raises(pr.DataError, match="'z'"):
        fit["b"].evaluate(new.assign(y="z"))


@pytest.mark.parametrize("from_arrays", [False, True])
def test_one_classs_fit_loads_with_its_own_rows(fit, frame, expected, tmp_path, from_arrays):
    rows, given, path = frame, {}, tmp_path / "b.probreg"
    if from_arrays:
        rows, given = frame[["age", "dose"]], {"y": frame.y, "weights": frame["count"]}
        fit = pr.Model.from_arrays(rows, **given).one_vs_rest()
    loss = -expected["b"].llf / frame["count"].sum()
    fit["b"].save(path)
    assert pr.load(path).evaluate(rows, **given).log_loss == pytest.approx(loss)
    loaded = pr.load(path, rows, **given)
    for scores in (loaded.evaluate(), loaded.evaluate(rows, **given)):
        assert scores.log_loss == pytest.approx(loss)
    pd.testing.assert_frame_equal(loaded.effects(), fit["b"].effects())
    with pytest.raises(pr.DataError, match="not the rows"):
        pr.load(path, rows.assign(age=rows.age + 1), **given)


def test_a_separated_classs_fit_loads_with_its_own_rows(tmp_path):
    iris = load_iris()
    x, y = iris.data[:, 2], iris.target_names[iris.target]
    with pytest.warns(pr.SeparationWarning):
        pr.Model.from_arrays(x, y).one_vs_rest()["setosa"].save(tmp_path / "setosa.probreg")
    assert pr.load(tmp_path / "setosa.probreg", x, y=y).evaluate().accuracy == 1
