import numpy as np
import pandas as pd
import pytest
from cases import simulated

import probreg as pr


def test_known_values():
    assert pr.softmax([2, 1, -1]).round(3).tolist() == [0.705, 0.259, 0.035]
    assert pr.sigmoid(np.log(3)) == pytest.approx(0.75)
    assert pr.logit(0.75) == pytest.approx(np.log(3))
    assert pr.odds([0.2, 0.75]) == pytest.approx([0.25, 3])


def test_the_functions_undo_each_other():
    z = np.linspace(-15, 15, 31)
    np.testing.assert_allclose(pr.logit(pr.sigmoid(z)), z, atol=1e-8)
    np.testing.assert_allclose(pr.odds(pr.sigmoid(z)), np.exp(z), rtol=1e-8)
    np.testing.assert_allclose(pr.softmax(np.column_stack([0 * z, z]))[:, 1], pr.sigmoid(z))


def test_extremes_reach_their_limits():
    assert pr.sigmoid([-2000, 2000]).tolist() == [0, 1]
    assert pr.logit([0, 1]).tolist() == [-np.inf, np.inf]
    assert pr.odds([0, 1]).tolist() == [0, np.inf]
    for logits in ([0, 2000, -2000], [0, np.inf, -np.inf], [-1e308, 1e308, 0]):
        assert pr.softmax(logits).tolist() == [0, 1, 0]
    assert np.isnan(pr.softmax([np.nan, 1])).all()


def test_temperature_divides_the_logits():
    np.testing.assert_allclose(pr.softmax(np.log([1, 4, 16]), 2), np.array([1, 2, 4]) / 7)
    assert pr.softmax([2, 1, -1], temperature=1e-320).tolist() == [1, 0, 0]
    np.testing.assert_allclose(pr.softmax([2, 1, -1], temperature=1e300), 1 / 3)


@pytest.mark.parametrize("function", [pr.sigmoid, pr.logit, pr.odds, pr.softmax])
def test_pandas_labels_are_kept(function):
    frame = pd.DataFrame({"a": [0.1, 0.2], "b": [0.7, 0.4]}, index=["x", "y"])
    expected = pd.DataFrame(function(frame.to_numpy()), frame.index, frame.columns)
    pd.testing.assert_frame_equal(function(frame), expected)
    pd.testing.assert_series_equal(function(frame.loc["x"]), expected.loc["x"])


@pytest.mark.parametrize("function", [pr.sigmoid, pr.logit, pr.odds, pr.softmax])
def test_any_storage_of_numbers_works_and_text_is_refused(function):
    for dtype in ("Float64", object):
        values = pd.Series([0.2, 0.5], dtype=dtype)
        np.testing.assert_allclose(function(values), function([0.2, 0.5]))
    with pytest.raises(pr.DataError, match="numbers"):
        function(["low", "high"])


@pytest.mark.parametrize("function", [pr.logit, pr.odds])
def test_a_percentage_is_refused(function):
    with pytest.raises(pr.DataError, match="between 0 and 1"):
        function([0.5, 75])


@pytest.mark.parametrize("logits", [2.0, []])
def test_softmax_needs_a_logit_for_each_class(logits):
    with pytest.raises(pr.DataError, match="each class"):
        pr.softmax(logits)


@pytest.mark.parametrize("classes", [2, 3])
def test_predictions_take_a_temperature(classes):
    fit = pr.Model("y ~ age + dose", simulated(classes=classes)).map()
    flattened = fit.predict_proba() ** (1 / 3)
    expected = flattened.div(flattened.sum(axis=1), axis=0)
    pd.testing.assert_frame_equal(fit.predict_proba(temperature=3), expected)
    for temperature in (0, -1, np.inf, np.nan, "warm"):
        with pytest.raises(pr.DataError, match="temperature"):
            fit.predict_proba(temperature=temperature)
        with pytest.raises(pr.DataError, match="temperature"):
            pr.softmax([1, 2], temperature)
