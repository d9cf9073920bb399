"""Predictions and effects for choices, against a softmax over each set written out by hand."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from brute_force import slope
from numpy.testing import assert_allclose
from scipy import special, stats

import probreg as pr


def choices(count=60, seed=0):
    """Sets of 1 to 5 rows, shuffled."""
    rng = np.random.default_rng(seed)
    sets = np.arange(count).repeat(1 + np.arange(count) % 5)
    frame = pd.DataFrame({"set": [f"secret{each}" for each in sets], "income": sets % 7})
    frame["a"], frame["b"] = rng.normal(size=len(sets)), rng.integers(0, 2, len(sets))
    frame["side"] = rng.choice(["left", "right"], len(sets))
    utility = frame.a - frame.b + rng.gumbel(size=len(sets))
    frame["y"] = 1 * (utility == utility.groupby(sets).transform("max"))
    return frame.sample(frac=1, random_state=seed)


TRAINING = choices().groupby("set").filter(lambda rows: len(rows) > 1)


def chances(frame, beta, **changed):
    """Of each row, with `changed` applied to that row alone."""
    own, odds = (np.exp(f[["a", "b"]].to_numpy() @ beta) for f in (frame.assign(**changed), frame))
    sets = pd.factorize(frame.set)[0]
    return own / (own + np.bincount(sets, odds)[sets] - odds)


@pytest.fixture(scope="module")
def model():
    return pr.Model("y ~ a + b", TRAINING, sets="set")


@pytest.fixture(scope="module")
def posterior(model):
    fit = model.posterior(seed=1)
    return fit, fit.idata.posterior["beta"].to_numpy().reshape(-1, 2)


def point(fit):
    """The estimates, and the delta method's error for a function of them."""
    beta, x = fit.coefficients().estimate.to_numpy(), TRAINING[["a", "b"]].to_numpy()
    covariance = np.linalg.inv(slope(lambda b: chances(TRAINING, b) @ x, beta))

    def error(function):
        rates = slope(function, beta, 1e-4)
        return np.sqrt(np.einsum("j...,jk,k...->...", rates, covariance, rates))

    return beta, error


def test_new_sets_of_any_size_in_any_order(model):
    fit, new = model.mle(), choices(25_000, seed=1)
    p = fit.predict_proba(new)
    assert p.index.equals(new.index)
    assert_allclose(p[1], chances(new, point(fit)[0]), rtol=1e-9)
    assert_allclose(p[1].groupby(new.set).sum(), 1)
    assert (fit.predict(new) == (p[1] == p[1].groupby(new.set).transform("max"))).all()
    assert (fit.predict(new, threshold=0.3) == (p[1] >= 0.3)).all()


def test_ties_extremes_and_missing_values(model):
    new = pd.DataFrame({"set": [1, 2, 3, 1, 2, 3, None], "a": [0, 0, 0, 0, np.nan, 1e6, 0], "b": 0})
    fit, nan = model.mle(), np.nan
    assert_allclose(fit.predict_proba(new)[1], [0.5, nan, 0, 0.5, nan, 1, nan])
    assert_allclose(fit.predict(new).astype(float), [1, nan, 0, 0, nan, 1, nan])
    assert fit.predict_proba(new[:0]).shape == (0, 2)
    assert fit.predict(new[4:5]).isna().all()
    assert fit.predict_interval(new).lower.isna().sum() == 6


def test_a_dropped_set_with_a_level_of_its_own_has_no_prediction():
    idle = pd.DataFrame({"set": "idle", "a": [0, 1], "side": ["left", "middle"], "y": 0})
    frame = pd.concat([TRAINING, idle], ignore_index=True)
    p = pr.Model("y ~ a + side", frame, sets="set").mle().predict_proba()[1]
    assert (p.isna() == (frame.set == "idle")).all()


def test_intervals_by_the_delta_method(model):
    fit = model.mle()
    beta, error = point(fit)
    margin = stats.norm.ppf(0.975) * error(lambda b: special.logit(chances(TRAINING, b)))
    logits, table = special.logit(chances(TRAINING, beta)), fit.predict_interval()[1::2]
    assert_allclose(table.lower, special.expit(logits - margin), rtol=1e-5)
    assert_allclose(table.upper, special.expit(logits + margin), rtol=1e-5)


def test_intervals_and_effects_by_draws(posterior):
    (fit, draws), new = posterior, choices(10, seed=2)
    p, table = np.array([chances(new, beta) for beta in draws]), fit.predict_interval(new)[1::2]
    assert_allclose(table.probability, p.mean(axis=0))
    assert_allclose(table[["lower", "upper"]].T, np.quantile(p, [0.025, 0.975], axis=0))
    x, sets = TRAINING[["a", "b"]].to_numpy(), pd.factorize(TRAINING.set)[0]
    odds = np.exp(draws @ x.T)
    p = odds / (odds @ (sets[:, None] == sets))
    slopes = (p * (1 - p)).mean(axis=1) * draws[:, 0]
    effect = fit.effects("a").iloc[0]
    assert_allclose([effect.estimate, effect.upper], [slopes.mean(), np.quantile(slopes, 0.975)])


@pytest.mark.parametrize("by", [None, "side"])
def test_effects_change_one_row_at_a_time(model, by):
    fit, a = model.mle(), TRAINING.a
    beta, error = point(fit)
    rows = (TRAINING.side == "left").to_numpy() | (by is None)

    def effects(beta):
        def risk(**changed):
            return chances(TRAINING, beta, **changed)[rows].mean()

        return np.array([(risk(a=a + 1e-4) - risk(a=a - 1e-4)) / 2e-4, risk(b=1) - risk(b=0)])

    table = fit.effects(by=by)[:2]
    assert_allclose(table.estimate, effects(beta), rtol=1e-6)
    assert_allclose(table.std_error, error(effects), rtol=1e-4)
    ratio = chances(TRAINING, beta, a=a + 1)[rows].mean() / chances(TRAINING, beta)[rows].mean()
    assert fit.effects("a", scale="ratio", by=by).estimate[0] == pytest.approx(ratio)


def test_a_variable_of_the_whole_set_has_no_effect_on_one_row():
    fit = pr.Model("y ~ a + side + side:income", TRAINING, sets="set").mle()
    assert list(fit.effects().variable) == ["a", "side"]
    with pytest.raises(pr.DataError, match="'income' is the same throughout each set"):
        fit.effects("income")


def test_under_separation_the_other_rows_share_the_set():
    frame = TRAINING.assign(never=(TRAINING.y == 0) & (TRAINING.a > 0))
    with pytest.warns(pr.SeparationWarning, match="-inf for 'never"):
        fit = pr.Model("y ~ a + b + never", frame, sets="set").mle()
    rest = frame[~frame.never]
    beta = pr.Model("y ~ a + b", rest, sets="set").mle().coefficients().estimate.to_numpy()
    p = fit.predict_proba()[1]
    assert (p[frame.never] == 0).all()
    assert_allclose(p[~frame.never], chances(rest, beta), rtol=1e-6)
    with pytest.warns(pr.SeparationWarning, match="exactly 0 or 1"):
        table = fit.predict_interval()[1::2]
    assert table.upper[frame.never.to_numpy()].isna().all()
    with pytest.warns(pr.SeparationWarning, match="effect of never"):
        effects = fit.effects().estimate
    assert effects[0] == pytest.approx(beta[0] * (p * (1 - p)).mean())
    assert np.isnan(effects[2])


def test_a_saved_fit_predicts_and_holds_no_label_of_a_set(model, tmp_path):
    fit, path = model.mle(), tmp_path / "fit.probreg"
    fit.save(path)
    assert_allclose(pr.load(path).predict_proba(TRAINING)[1], chances(TRAINING, point(fit)[0]))
    with zipfile.ZipFile(path) as archive:
        assert not any(b"secret" in archive.read(name) for name in archive.namelist())
    fit.report(tmp_path / "report.html")
    assert "secret" not in (tmp_path / "report.html").read_text(encoding="utf-8")
