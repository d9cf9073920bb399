"""The scikit-learn classifier keeps scikit-learn's conventions and probreg's answers."""

import importlib
import sys

import numpy as np
import pandas as pd
import pytest
from cases import simulated
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks
from statsmodels.miscmodels.ordinal_model import OrderedModel

import probreg as pr
from probreg.sklearn import ProbregClassifier

COLUMNS = ["age", "dose", "smoker"]


def data(classes=2):
    frame = simulated(classes=classes)
    return frame[COLUMNS], frame.y.map({0: "low", 1: "high", 2: "mid"})


def unpenalised():
    penalty = {"alpha": 0} if "alpha" in LogisticRegression().get_params() else {"C": np.inf}
    return LogisticRegression(**penalty, solver="newton-cholesky", tol=1e-12)


@parametrize_with_checks([ProbregClassifier()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("weights", [None, "count", "dose"])
@pytest.mark.parametrize("kind", [pd.DataFrame, sparse.csc_matrix])
def test_the_mle_is_unpenalised_logistic_regression(classes, weights, kind):
    x, y = data(classes)
    x, weights = kind(x), weights and simulated()[weights]
    ours, theirs = ProbregClassifier("mle").fit(x, y, weights), unpenalised().fit(x, y, weights)
    assert_array_equal(ours.classes_, theirs.classes_)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-7)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-7)
    assert_array_equal(ours.predict(x), theirs.predict(x))
    for method in ("decision_function", "predict_proba", "predict_log_proba"):
        assert_allclose(getattr(ours, method)(x), getattr(theirs, method)(x), atol=1e-7)


@parametrize_with_checks(
    [ProbregClassifier(ordinal=True)],
    expected_failed_checks=lambda _: {"check_classifiers_classes": "text has no order"},
)
def test_scikit_learns_own_checks_of_an_ordered_outcome(estimator, check):
    check(estimator)


@pytest.mark.parametrize("declared", [False, True])
def test_ordered_labels_keep_scikit_learns_sorted_columns(declared):
    (x, y), order = data(3), ["low", "mid", "high"]
    grades = y.astype(pd.CategoricalDtype(order, ordered=True))
    peer = OrderedModel(grades, x, distr="logit").fit(method="newton", disp=False)
    ours = clone(ProbregClassifier("mle", ordinal=declared or order))
    p = ours.fit(x, grades if declared else y).predict_proba(x)
    assert ours.classes_.tolist() == ["high", "low", "mid"]
    assert_allclose(p, np.asarray(peer.predict(x))[:, [2, 0, 1]], atol=1e-5)
    assert log_loss(y, p, normalize=False) == pytest.approx(-peer.llf)
    assert_allclose(ours.coef_, [peer.params[:3]], atol=1e-5)
    above = special.expit(x.to_numpy() @ ours.coef_.T + ours.intercept_)
    assert_allclose(above, np.column_stack([1 - p[:, 1], p[:, 0]]))
    assert_allclose(special.softmax(ours.decision_function(x), axis=1), p)
    assert_array_equal(ours.predict(x), ours.classes_[p.argmax(axis=1)])


@pytest.mark.parametrize("order", [["low", "high"], ["high", "low"]])
def test_two_ordered_classes_are_logistic_regression_in_either_order(order):
    x, y = data()
    ours, theirs = ProbregClassifier("mle", ordinal=order).fit(x, y), unpenalised().fit(x, y)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-7)
    for method in ("decision_function", "predict_proba", "predict_log_proba"):
        assert_allclose(getattr(ours, method)(x), getattr(theirs, method)(x), atol=1e-7)


def test_text_is_not_sorted_into_an_order():
    with pytest.raises(pr.DataError, match="no order of its own"):
        ProbregClassifier(ordinal=True).fit(*data(3))


def test_without_an_intercept():
    x, y = data(3)
    ours = ProbregClassifier("mle", fit_intercept=False).fit(x, y)
    theirs = unpenalised().set_params(fit_intercept=False).fit(x, y)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-7)
    assert_array_equal(ours.intercept_, theirs.intercept_)


@pytest.mark.parametrize("method", ["map", "firth"])
def test_the_fit_has_the_frames_names_and_the_formulas_answers(method):
    x, y = data(3)
    fit = ProbregClassifier(method).fit(x, y).fit_
    expected = getattr(pr.Model("y ~ age + dose + smoker", x.assign(y=y)), method)()
    pd.testing.assert_frame_equal(fit.odds_ratios(), expected.odds_ratios())


def test_a_posterior_is_seeded_and_its_scores_agree_with_its_probabilities():
    x, y = data()
    one, two = (ProbregClassifier("posterior", random_state=1).fit(x, y) for _ in range(2))
    assert_array_equal(one.coef_, two.coef_)
    assert_allclose(one.coef_[0], one.fit_.coefficients().estimate[1:])
    assert_allclose(special.expit(one.decision_function(x)), one.predict_proba(x)[:, 1])


def test_a_grid_of_priors_in_a_pipeline_in_two_processes():
    frame = simulated()
    encode = make_column_transformer((OneHotEncoder(), ["region"]), ("passthrough", COLUMNS))
    pipeline = make_pipeline(encode.set_params(sparse_threshold=0), ProbregClassifier())
    priors = [pr.ScaledNormal(0.001), pr.ScaledNormal(1)]
    grid = {"probregclassifier__prior": priors}
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", n_jobs=2, error_score="raise")
    search.fit(frame, frame.y)
    assert search.best_estimator_[-1].prior == priors[1]
    alone = cross_val_score(search.best_estimator_, frame, frame.y, scoring="neg_log_loss")
    assert search.best_score_ == pytest.approx(alone.mean())


def test_an_aliased_column_has_no_slope():
    x, y = data()
    with pytest.warns(pr.CollinearityWarning):
        ours = ProbregClassifier("mle").fit(x.assign(again=2 * x.age), y)
    assert_allclose(ours.coef_[0], [*unpenalised().fit(x, y).coef_[0], 0], atol=1e-7)
    assert_allclose(ours.intercept_, unpenalised().fit(x, y).intercept_, atol=1e-7)


def test_separation_gives_infinite_slopes_and_no_guess_inside_the_gap():
    x = np.array([[-2.0], [-1], [1], [2]])
    with pytest.warns(pr.SeparationWarning):
        ours = ProbregClassifier("mle").fit(x, [0, 0, 1, 1])
    assert ours.coef_[0, 0] == np.inf
    assert_array_equal(ours.predict([[-3], [3]]), [0, 1])
    with pytest.warns(pr.SeparationWarning), pytest.raises(pr.DataError, match="method='map'"):
        ours.predict([[0.5]])


def test_a_class_with_no_weight_is_left_out():
    x, y = data(3)
    ours = ProbregClassifier().fit(x, y, sample_weight=y != "low")
    assert list(ours.classes_) == ["high", "mid"]
    assert_allclose(ours.coef_, ProbregClassifier().fit(x[y != "low"], y[y != "low"]).coef_)


@pytest.mark.parametrize(
    ("settings", "weights", "cause"),
    [
        ({"method": "MAP"}, None, "Did you mean 'map'"),
        ({"method": "mle", "prior": pr.ScaledNormal()}, None, "takes no prior"),
        ({}, np.full(300, 0.5), "whole counts.*method='mle'"),
        ({}, np.full(300, -1), "negative"),
    ],
)
def test_bad_settings_name_the_way_out(settings, weights, cause):
    with pytest.raises(pr.DataError, match=cause):
        ProbregClassifier(**settings).fit(*data(), weights)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "probreg.sklearn")
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    with pytest.raises(pr.MissingExtraError, match=r"pip install.*\[sklearn\]"):
        importlib.import_module("probreg.sklearn")


def test_wrong_settings_are_named():
    with pytest.raises(pr.DataError, match="Choose from 'method', 'prior'"):
        ProbregClassifier(C=1)
    with pytest.raises(pr.DataError, match="True or False"):
        ProbregClassifier(fit_intercept="False").fit(*data())


def test_a_sparse_frame_fits_as_its_dense_form_does():
    rng = np.random.default_rng(0)
    dense = pd.DataFrame(rng.normal(size=(80, 3)) * (rng.random((80, 3)) < 0.4), columns=[*"abc"])
    frame, y = dense.astype(pd.SparseDtype(float, 0)), rng.integers(0, 2, 80)
    expected = ProbregClassifier("mle").fit(dense, y)
    fitted = ProbregClassifier("mle").fit(frame, y)
    assert list(fitted.fit_.coefficients().term) == ["Intercept", "a", "b", "c"]
    for fit in (fitted, pr.Model.from_arrays(frame, y).mle()):
        assert_allclose(fit.predict_proba(frame), expected.predict_proba(dense), atol=1e-6)
