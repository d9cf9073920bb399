"""Profile-likelihood limits."""

import brute_force
import numpy as np
import pytest
from cases import beside, reference_model, simulated
from numpy.testing import assert_allclose
from scipy import stats

import probreg as pr

LIMITS = ["lower", "upper"]


@pytest.mark.parametrize("name", ["birthwt", "ucb_admissions"])
def test_agrees_with_r(name):
    model, answers = reference_model(name)
    table = beside(model.mle().coefficients(interval="profile"), answers["profile"])
    assert_allclose(table[LIMITS], table[["lower_r", "upper_r"]], rtol=1e-5)


@pytest.mark.filterwarnings("ignore::probreg.SeparationWarning")
@pytest.mark.parametrize("seed", range(12))
def test_the_deviance_at_each_limit_is_the_critical_value(seed):
    classes, level = 2 + seed % 2, (0.8, 0.95, 0.999)[seed % 3]
    x, y = brute_force.small_problem(seed, classes)
    fit = pr.Model.from_arrays(x[:, 1:], y).mle()
    for position, row in enumerate(fit.coefficients(level, "profile").itertuples()):
        for side, limit in ((-np.inf, row.lower), (np.inf, row.upper)):
            if np.isnan(row.estimate) or row.estimate == side:
                assert limit == side
            else:
                held = brute_force.supremum(x, y, classes, held={position: limit})[0]
                assert 2 * (fit.loglik - held) == pytest.approx(stats.chi2.ppf(level, 1), abs=1e-5)
        assert not row.lower > row.estimate
        assert not row.upper < row.estimate


def test_an_offset_and_counts_stay_in_the_profile():
    frame = simulated(rows=80)
    fit = pr.Model("y ~ age", frame, weights="count", offset="shift").mle()
    x, limit = np.column_stack([np.ones(80), frame.age]), fit.coefficients(0.95, "profile").upper[1]
    counts, y, shift = (frame[name].to_numpy() for name in ("count", "y", "shift"))
    held = brute_force.supremum(x, y, 2, counts, {1: limit}, shift)[0]
    assert 2 * (fit.loglik - held) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-6)


def test_another_reference_and_step_equal_a_refit():
    frame = simulated(classes=3).assign(falling_decades=lambda f: f.age / -10)
    fit = pr.Model("y ~ age + smoker", frame).mle()
    refit = pr.Model("y ~ falling_decades + smoker", frame, reference=2).mle()
    assert_allclose(
        fit.odds_ratios(interval="profile", reference=2, per={"age": -10})[LIMITS],
        refit.odds_ratios(interval="profile")[LIMITS],
        rtol=1e-6,
    )


def test_dask_rows_give_the_same_limits():
    dask_frames = pytest.importorskip("dask.dataframe")
    frame = simulated()
    local, remote = (
        pr.Model("y ~ age + region", rows).mle().coefficients(interval="profile")[LIMITS]
        for rows in (frame, dask_frames.from_pandas(frame, npartitions=3))
    )
    assert_allclose(remote, local, rtol=1e-6)


def test_a_misspelt_interval_lists_the_valid_ones():
    with pytest.raises(pr.DataError, match="Did you mean 'profile'"):
        pr.Model("y ~ age", simulated()).mle().coefficients(interval="profil")


@pytest.mark.filterwarnings("ignore::probreg.SeparationWarning")
def test_a_comparison_that_rebases_an_infinite_term_shows_its_limit():
    counts = {"exposed": [0, 0, 1], "event": [0, 1, 1], "n": [10, 10, 8]}
    fit, flipped = (pr.Model("event ~ exposed", counts, weights="n", reference=r) for r in (0, 1))
    fit = fit.mle()
    assert "inf (3.14, inf)" in str(fit)
    text = " ".join(str(pr.compare(flipped.map(), fit)).split())
    assert f"0 (0, {1 / 3.14:.2f})" in text
    assert "are from the profile likelihood" in text


@pytest.mark.filterwarnings("ignore::probreg.SeparationWarning")
@pytest.mark.parametrize(("seed", "complete", "huge"), [(15, False, 1e9), (7, True, 1e6)])
def test_a_huge_outlier_beside_separation_gives_the_limits_of_a_large_one(seed, complete, huge):
    frame = simulated(80, 3, seed)
    frame["y"] = (
        np.digitize(frame.age, [50, 60]) if complete else frame.y.where(frame.region != "south", 1)
    )
    limits = []
    for value in (1e5, huge):
        frame.loc[frame.index[frame.region != "south"][0], "dose"] = value
        table = pr.Model("y ~ age + dose + region", frame).mle().coefficients(interval="profile")
        limits.append(table[LIMITS])
    assert_allclose(*limits, rtol=1e-3, atol=1e-3)
    if complete:
        # Rounding would make dose +inf here, although its limits allow either sign.
        with pytest.raises(pr.DataError, match="'dose' is so large"):
            pr.Model("y ~ age + dose + region", frame.replace(huge, 1e9)).mle()
