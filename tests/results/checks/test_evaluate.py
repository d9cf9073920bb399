"""evaluate() against scikit-learn, closed forms and repeated rows."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
from cases import simulated, two_by_two
from sklearn import metrics

import probreg as pr
from probreg.results.checks.evaluation import Predicted, Totals, calibration_curve, score_values

matplotlib.use("Agg")
FORMULA = "y ~ age + dose + smoker + region"
NAMES = ["accuracy", "precision", "recall", "f1", "log_loss", "brier", "auc"]


def values(scores):
    return [getattr(scores, name) for name in NAMES]


def from_scikit_learn(y, p, weights=None):
    chosen, two, options = p.argmax(axis=1), p.shape[1] == 2, {"sample_weight": weights}
    ratios = metrics.precision_recall_fscore_support(
        y, chosen, average="binary" if two else "macro", zero_division=0, **options
    )
    return [
        metrics.accuracy_score(y, chosen, **options),
        *ratios[:3],
        metrics.log_loss(y, p, **options),
        metrics.brier_score_loss(y, p[:, 1] if two else p, **options),
        metrics.roc_auc_score(y, p[:, 1] if two else p, multi_class="ovr", **options),
    ]


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("weights", [None, "count"])
def test_scores_agree_with_scikit_learn(classes, weights):
    frame = simulated(600, classes)
    train, test = frame[:400], frame[400:]
    fit = pr.Model(FORMULA, train, weights=weights).map()
    for rows, scores in [(train, fit.evaluate()), (test, fit.evaluate(test))]:
        p, w = fit.predict_proba(rows).to_numpy(), weights and rows[weights]
        chosen = p.argmax(axis=1)
        assert values(scores) == pytest.approx(from_scikit_learn(rows.y, p, w), rel=1e-12)
        expected = metrics.confusion_matrix(rows.y, chosen, sample_weight=w)
        np.testing.assert_array_equal(scores.confusion, expected)
        each = metrics.precision_recall_fscore_support(
            rows.y, chosen, average=None, sample_weight=w, zero_division=0
        )
        table = scores.per_class[["precision", "recall", "f1", "support"]]
        np.testing.assert_allclose(table.T, each)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("formula", [FORMULA, "y ~ smoker + region"])
def test_weights_equal_repeated_rows(classes, formula):
    frame = simulated(301, classes)
    frame.loc[:9, "count"] = 0
    fit = pr.Model(formula, frame, weights="count").map()
    repeated = frame.loc[frame.index.repeat(frame["count"])].drop(columns="count")
    weighted, plain = fit.evaluate(), fit.evaluate(repeated.sort_values("y"))
    assert values(weighted) == pytest.approx(values(plain), rel=1e-12)
    pd.testing.assert_frame_equal(weighted.confusion, plain.confusion)
    curves = [calibration_curve(scores._totals.rankings[0], 10) for scores in (weighted, plain)]
    pd.testing.assert_frame_equal(*curves)


def test_rounding_does_not_break_a_tie():
    event = np.array([0.3, np.nextafter(0.3, 1)])
    rows = Predicted.of(np.stack([1 - event, event]), np.arange(2))
    assert score_values(Totals.of(rows))["auc"] == 0.5


def test_one_unexposed_event():
    scores = pr.Model("y ~ x", two_by_two()).mle().evaluate(pd.DataFrame({"x": [0], "y": [1]}))
    assert scores.log_loss == pytest.approx(np.log(4))
    assert scores.confusion.to_numpy().tolist() == [[0, 0], [1, 0]]
    assert np.isnan(scores.auc)
    assert "AUC is NaN" in repr(scores)


def test_the_event_is_the_class_that_is_not_the_reference():
    frame = two_by_two(exposed=(30, 40)).assign(y=lambda f: f.y.map({0: "no", 1: "yes"}))[5:]
    scores = pr.Model("y ~ x", frame, reference="yes").map().evaluate()
    assert list(scores.confusion.index) == list(scores.confusion.columns) == ["yes", "no"]
    assert (scores.precision, scores.recall) == pytest.approx((30 / 35, 30 / 40))
    assert "event 'no'" in repr(scores)


@pytest.mark.parametrize("classes", [2, 3])
def test_log_loss_at_a_logit_of_2000(classes):
    fit = pr.Model("y ~ dose", simulated(300, classes)).map()
    beta = np.vstack([[0, 0], fit.coefficients().estimate.to_numpy().reshape(-1, 2)])
    dose = 2000 / np.ptp(beta[:, 1])
    logits = beta @ [1, dose]
    scores = fit.evaluate(pd.DataFrame({"dose": [dose], "y": [logits.argmin()]}))
    assert scores.log_loss == pytest.approx(np.ptp(logits), rel=1e-10)


def test_an_outcome_that_separation_rules_out_has_infinite_loss():
    with pytest.warns(pr.SeparationWarning):
        fit = pr.Model("y ~ x", two_by_two((10, 20), (8, 8))).mle()
    assert fit.evaluate().log_loss == pytest.approx(20 * np.log(2) / 28)
    assert fit.evaluate(pd.DataFrame({"x": [1], "y": [0]})).log_loss == np.inf


def test_rows_with_missing_values_are_dropped_and_counted():
    frame = simulated().astype({"y": float})
    frame.loc[:2, "age"], frame.loc[3:4, "y"] = np.nan, np.nan
    fit = pr.Model(FORMULA, frame, offset="shift").map()
    for scores in fit.evaluate(), fit.evaluate(frame):
        assert (scores.n_rows, scores.n_dropped) == (295, 5)
        assert scores.log_loss == pytest.approx(-fit.loglik / 295)
        assert "5 dropped" in repr(scores)
    with pytest.raises(pr.DataError, match="no rows to score"):
        fit.evaluate(frame[:5])


def test_arrays_and_bad_arguments():
    frame = simulated()
    x, y = frame[["age", "dose"]].to_numpy(), frame.y.to_numpy()
    fit = pr.Model.from_arrays(x, y).map()
    assert values(fit.evaluate(x, y=y)) == pytest.approx(values(fit.evaluate()))
    with pytest.raises(pr.DataError, match="y="):
        fit.evaluate(x)
    with pytest.raises(pr.DataError, match="Pass data too"):
        fit.evaluate(y=y)
    with pytest.raises(pr.DataError, match="label 2"):
        fit.evaluate(x, y=y + 1)


def test_dask_frames_score_as_pandas_frames_do():
    import dask.dataframe

    frame = simulated(400, 3)
    frame.loc[:99, "age"] = np.nan
    lazy = dask.dataframe.from_pandas(frame, npartitions=4)
    fit = pr.Model(FORMULA, frame, weights="count").map()
    for scores in fit.evaluate(lazy), pr.Model(FORMULA, lazy, weights="count").map().evaluate():
        assert values(scores) == pytest.approx(values(fit.evaluate()), rel=1e-6)
        assert scores.n_dropped == 100


def test_calibration_of_a_saturated_model_is_the_observed_shares():
    figure = pr.Model("y ~ x", two_by_two()).mle().evaluate().plot_calibration()
    np.testing.assert_allclose(figure.axes[0].lines[-1].get_xydata(), [[0.25] * 2, [0.5] * 2])


@pytest.mark.parametrize("classes", [2, 7])
def test_labels_stay_text_in_print_and_plots(classes):
    import matplotlib.pyplot as plt

    frame = simulated(400, classes)
    frame["y"] = [rf"<b>$\nonsense$ and a long description of class {k}" for k in frame.y]
    scores = pr.Model(FORMULA, frame).map().evaluate()
    assert max(map(len, repr(scores).splitlines())) <= 80
    assert "<b>" not in scores._repr_html_()
    figure, axes = plt.subplots(1, 3)
    plots = (scores.plot_calibration, scores.plot_roc, scores.plot_confusion)
    assert all(plot(ax=ax) is figure for plot, ax in zip(plots, axes, strict=True))
    figure.canvas.draw()
    plt.close("all")


def test_scores_say_whether_sampling_weights_entered_them():
    frame = simulated()
    survey = pr.Model("y ~ age", frame, sampling_weights="dose").mle()
    assert survey.evaluate().weighted and survey.evaluate(frame).weighted
    assert not survey.evaluate(frame[["y", "age"]]).weighted
    assert not pr.Model("y ~ age", frame, weights="count").mle().evaluate().weighted


@pytest.mark.parametrize("options", [{}, {"sampling_weights": "w"}])
@pytest.mark.parametrize("w", [0.001, 1000.0])
def test_no_point_of_the_calibration_plot_is_one_row(options, w):
    fit = pr.Model("y ~ x", two_by_two((10, 100), (20, 100)).assign(w=w), **options).mle()
    new = pd.DataFrame({"x": [0] * 50 + [1] * 49 + [9], "y": [1, 0, 0, 0, 0] * 20, "w": w})
    p = fit.predict_proba(new)[1]
    (ax,) = fit.evaluate(new).plot_calibration().axes
    np.testing.assert_allclose(ax.lines[-1].get_xydata(), [[0.1, 0.2], [p[50:].mean(), 0.2]])


def test_a_row_with_a_large_sampling_weight_is_no_point_of_the_calibration_plot():
    fit = pr.Model(
        "y ~ x", two_by_two((10, 100), (20, 100)).assign(w=1), sampling_weights="w"
    ).mle()
    new = pd.DataFrame({"x": [0] * 199 + [9], "y": [0, 0, 0, 1] * 50, "w": [1] * 199 + [20]})
    (ax,) = fit.evaluate(new).plot_calibration().axes
    p = np.average(fit.predict_proba(new)[1], weights=new.w)
    np.testing.assert_allclose(ax.lines[-1].get_xydata(), [[p, np.average(new.y, weights=new.w)]])
