"""Calibration, the AUC's interval, thresholds and net benefit."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special

import probreg as pr


def patients(rows, seed, slope=1.0, shift=0.0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=rows).round(2), "w": rng.integers(1, 4, rows)})
    return frame.assign(y=1 * (rng.random(rows) < special.expit(shift + slope * frame.x)))


@pytest.fixture(scope="module")
def fit():
    return pr.Model("y ~ x", patients(300, 0)).mle()


@pytest.mark.parametrize(("slope", "shift"), [(0.5, -1), (4, 0), (-1, 3), (0, -4)])
def test_calibration_is_that_of_logistic_regressions_on_the_log_odds(fit, slope, shift):
    new = patients(400, 1, slope, shift)
    logits, scores = special.logit(fit.predict_proba(new)[1].to_numpy()), fit.evaluate(new)
    line = sm.Logit(new.y.to_numpy(), sm.add_constant(logits)).fit(disp=False)
    level = sm.GLM(new.y.to_numpy(), np.ones(400), sm.families.Binomial(), offset=logits).fit()
    assert scores.calibration_slope == pytest.approx(line.params[1], abs=1e-7)
    assert scores.calibration_intercept == pytest.approx(level.params[0], abs=1e-7)


def test_a_slope_that_does_not_exist_is_nan(fit):
    separated = pd.DataFrame({"x": [-1, -0.5, 0.5, 1], "y": [0, 0, 1, 1]})
    assert np.isnan(fit.evaluate(separated).calibration_slope)
    assert np.isnan(fit.evaluate(separated.assign(x=0)).calibration_slope)
    assert np.isnan(fit.evaluate(separated.assign(y=1)).calibration_intercept)
    assert "slope NaN" in " ".join(str(fit.evaluate(separated.assign(y=1))).split())


def test_the_interval_is_delongs_from_all_pairs(fit):
    new = patients(200, 2)
    gaps = new.x[new.y == 1].to_numpy()[:, None] - new.x[new.y == 0].to_numpy()
    wins = (np.sign(gaps) + 1) / 2
    error = np.sqrt(sum(wins.mean(axis=k).var(ddof=1) / wins.shape[1 - k] for k in (0, 1)))
    expected = [1, wins.mean(), error, *(wins.mean() + np.array([-1, 1]) * 1.6448536 * error)]
    assert fit.evaluate(new).auc_interval(0.9).iloc[0].tolist() == pytest.approx(expected)


def test_the_smooth_curve_is_lowess(fit):
    new = patients(300, 3).assign(x=np.random.default_rng(0).normal(size=300))
    curve = fit.evaluate(new).calibration_curve()
    p, grid = fit.predict_proba(new)[1], curve.predicted.to_numpy(copy=True)
    expected = sm.nonparametric.lowess(new.y, p, it=0, xvals=grid)
    np.testing.assert_allclose(curve.observed, expected.clip(0, 1), atol=1e-9)


def test_a_threshold_and_its_net_benefit_count_the_rows_that_reach_it(fit):
    new = patients(200, 4)
    treated, scores = fit.predict_proba(new)[1] >= 0.3, fit.evaluate(new, threshold=0.3)
    np.testing.assert_array_equal(scores.confusion, pd.crosstab(new.y, treated))
    gain = new.y - (1 - new.y) * 3 / 7
    expected = [0.3, (gain * treated).mean(), gain.mean()]
    assert scores.decision_curve([0.3]).iloc[0].tolist() == pytest.approx(expected)
    drawn = scores.plot_decision_curve([0.3]).axes[0].lines[0].get_ydata()
    assert list(drawn) == pytest.approx([expected[1]])
    with pytest.raises(pr.DataError, match="probability, from 0 to 1"):
        fit.evaluate(threshold=30)
    with pytest.raises(pr.DataError, match="probabilities below 1"):
        scores.decision_curve([10, 20])


def test_weights_are_repeated_rows(fit):
    new = patients(200, 5)
    counted, repeated = (
        fit.evaluate(new, weights="w"),
        fit.evaluate(new.loc[new.index.repeat(new.w)]),
    )
    assert counted.calibration_slope == pytest.approx(repeated.calibration_slope)
    assert counted.calibration_intercept == pytest.approx(repeated.calibration_intercept)
    for table in ("auc_interval", "calibration_curve", "decision_curve"):
        pd.testing.assert_frame_equal(getattr(counted, table)(), getattr(repeated, table)())


def test_dask_gives_nearly_the_same(fit):
    dd = pytest.importorskip("dask.dataframe")
    new = patients(20_000, 6, 0.7, -1)
    new["x"] += np.random.default_rng(0).normal(0, 0.01, len(new))
    local, remote = (fit.evaluate(each, threshold=0.3) for each in (new, dd.from_pandas(new, 2)))
    assert remote.confusion.equals(local.confusion)
    assert remote.calibration_slope == pytest.approx(local.calibration_slope, abs=2e-3)
    assert remote.calibration_intercept == pytest.approx(local.calibration_intercept, abs=2e-3)
    np.testing.assert_allclose(remote.auc_interval(), local.auc_interval(), atol=2e-3)


def test_what_has_no_meaning_is_refused():
    frame = patients(200, 7).assign(g=np.arange(200) // 4)
    of_sets = pr.Model("y ~ x", frame, sets="g").mle().evaluate()
    of_three = pr.Model("C(w) ~ x", frame).mle().evaluate()
    assert np.isnan([of_sets.calibration_slope, of_three.calibration_slope]).all()
    assert of_three.auc_interval().outcome.tolist() == [1, 2, 3]
    calls = {
        "absolute risks": of_sets.plot_decision_curve,
        "two classes": of_three.decision_curve,
        "with sets": of_sets.auc_interval,
        "clusters": pr.Model("y ~ x", frame).mle(cluster="g").evaluate().auc_interval,
        "sampling": pr.Model("y ~ x", frame, sampling_weights="w").mle().evaluate().auc_interval,
    }
    for cause, call in calls.items():
        with pytest.raises(pr.DataError, match=cause):
            call()
