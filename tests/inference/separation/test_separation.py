"""Separation: which estimates are infinite, and the limits of everything else."""

import warnings

import brute_force
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from cases import REFERENCE, SEPARATED, beside, reference_model, simulated, two_by_two
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import datasets

import probreg as pr

ALL_EXPOSED_HAVE_EVENTS = two_by_two(unexposed=(10, 20), exposed=(8, 8))


def separated_fit(model, match=None, **keywords):
    with pytest.warns(pr.SeparationWarning, match=match) as caught:
        fit = model.mle(**keywords)
    assert len(caught) == 1
    return fit


def signs_of(estimates):
    return np.where(np.isfinite(estimates), 0, np.sign(estimates))


def test_a_group_with_only_events_has_an_infinite_slope():
    model = pr.Model("y ~ x", ALL_EXPOSED_HAVE_EVENTS)
    fit = separated_fit(model, match=r"inf for 'x'.*firth\(\) or map\(\)")
    table = fit.coefficients()
    assert_allclose(table.estimate, [0, np.inf], atol=1e-9)
    assert_allclose(table.std_error, [np.sqrt(1 / 10 + 1 / 10), np.nan])
    assert fit.loglik == pytest.approx(20 * np.log(0.5))
    assert_allclose(fit.predict_proba(pd.DataFrame({"x": [0, 1]})), [[0.5, 0.5], [0, 1]])
    assert fit.test_terms().p_value[0] == pytest.approx(0.0031, abs=5e-5)


def test_the_printed_row_of_an_infinite_term_comes_from_the_likelihood():
    fit = separated_fit(pr.Model("y ~ x", ALL_EXPOSED_HAVE_EVENTS))
    row = fit._fit_summary(0.95).coefficients.iloc[1]
    x, y = np.column_stack([np.ones(28), ALL_EXPOSED_HAVE_EVENTS.x]), ALL_EXPOSED_HAVE_EVENTS.y
    at_the_limit = brute_force.supremum(x, y.to_numpy(), 2, held={1: row.lower})[0]
    assert 2 * (fit.loglik - at_the_limit) == pytest.approx(3.841459, abs=1e-5)
    assert row.upper == np.inf
    assert row.p_value == pytest.approx(0.0031, abs=5e-5)


@pytest.mark.parametrize("name", SEPARATED)
def test_separated_cases_agree_with_r(name):
    model, answers = reference_model(name)
    fit = separated_fit(model)
    infinite = beside(fit.coefficients(), answers["separated"])
    assert_array_equal(infinite.estimate, infinite.sign_r * np.inf)
    assert infinite.std_error.isna().all()
    assert (fit.loglik, fit.nobs) == pytest.approx((answers["loglik"], answers["nobs"]))
    if answers["coefficients"]:
        finite = beside(fit.coefficients(), answers["coefficients"])
        assert_allclose(finite.estimate, finite.estimate_r, rtol=1e-5)
        assert_allclose(finite.std_error, finite.std_error_r, rtol=1e-5)


def test_contrasts_between_infinite_coefficients_agree_with_r():
    model, answers = reference_model("iris")
    fit = separated_fit(model, match="'setosa' from the other classes.*'sepal_length'")
    expected = pd.DataFrame(answers["finite_contrasts"])
    (versus,) = set(expected.versus)
    ratios = beside(fit.odds_ratios(reference=versus), expected[expected.term != "Intercept"])
    assert_allclose(np.log(ratios.odds_ratio), ratios.estimate_r, rtol=1e-5)
    errors = np.log(ratios.upper / ratios.lower) / (2 * 1.959963985)
    assert_allclose(errors, ratios.std_error_r, rtol=1e-5)

    frame = pd.read_csv(REFERENCE / "iris.csv")
    refit = separated_fit(pr.Model(answers["formula"], frame, reference=versus))
    both = beside(refit.coefficients(), expected)
    assert_allclose(both.estimate, both.estimate_r, rtol=1e-5)
    assert_allclose(both.std_error, both.std_error_r, rtol=1e-5)


def test_a_class_that_many_planes_cut_off_has_no_signs_but_keeps_the_other_contrast():
    x, y = datasets.load_iris(return_X_y=True)
    fit = separated_fit(pr.Model.from_arrays(x, y), match="either sign")
    assert fit.coefficients().estimate.isna().all()
    rest = pr.Model.from_arrays(x[y > 0], y[y > 0]).mle()
    assert_allclose(fit.odds_ratios(reference=1).upper[4:], rest.odds_ratios().upper, rtol=1e-5)
    assert_allclose(fit.predict_proba().iloc[50:, 1:], rest.predict_proba(), atol=1e-8)
    assert_array_equal(fit.predict_proba().iloc[:50], np.tile([1, 0, 0], (50, 1)))


@pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
@pytest.mark.parametrize("seed", range(30))
def test_small_data_agree_with_linear_programmes(seed):
    classes = 2 + seed % 3
    x, y = brute_force.small_problem(seed, classes)
    counts = np.random.default_rng(seed).integers(1, 4, len(y))
    fit = pr.Model.from_arrays(x[:, 1:], y, weights=counts).mle()
    table = fit.coefficients()
    constraints = brute_force.leads(x, y, classes).reshape(-1, len(table))
    signs = np.array([brute_force.sign_on_cone(constraints, row) for row in np.eye(len(table))])
    loglik, probabilities, beta, information = brute_force.supremum(x, y, classes, counts)
    errors = np.sqrt(np.linalg.pinv(information, rcond=1e-12, hermitian=True).diagonal())

    assert_array_equal(signs_of(table.estimate), signs)
    assert fit.loglik == pytest.approx(loglik, abs=1e-7)
    assert_allclose(table.estimate[signs == 0], beta[signs == 0], rtol=1e-5, atol=1e-6)
    assert_allclose(table.std_error, np.where(signs == 0, errors, np.nan), rtol=1e-5)
    assert_allclose(fit.predict_proba(), probabilities, atol=1e-6)


@pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
@pytest.mark.parametrize("seed", range(8))
def test_new_rows_agree_with_linear_programmes(seed):
    x, y = brute_force.small_problem(100 + seed, 3)
    new = np.random.default_rng(seed).integers(-2, 3, (6, x.shape[1])).astype(float)
    new[:, 0] = 1
    constraints = brute_force.leads(x, y, 3).reshape(3 * len(y), -1)
    predicted = pr.Model.from_arrays(x[:, 1:], y).mle().predict_proba(new[:, 1:]).to_numpy()
    for logits, row in zip(brute_force.by_class(new, 3), predicted, strict=True):
        signs = np.zeros((3, 3))
        for j, k in [(0, 1), (0, 2), (1, 2)]:
            signs[j, k] = brute_force.sign_on_cone(constraints, logits[j] - logits[k])
        signs = signs - signs.T
        vanishing = (signs > 0).any(axis=0)
        if np.isnan(signs[np.ix_(~vanishing, ~vanishing)]).any():
            assert np.isnan(row).all()
        else:
            assert_array_equal(row == 0, vanishing)


@pytest.mark.parametrize("gap", [0, 3])
def test_tall_data_are_determined_except_inside_the_gap(gap):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 3))
    y = x.sum(axis=1) > 0
    x[y] += gap
    fit = separated_fit(pr.Model.from_arrays(x, y))
    assert_array_equal(fit.predict_proba()[True], y)
    assert len(fit._estimates.separation.cone.constraints) < 100

    # Between a row of each class some point has no limit, and points further out keep theirs.
    ends = np.array([x[~y][0], x[y][0]])
    for _ in range(60):
        middle = ends.mean(axis=0)
        with warnings.catch_warnings(action="ignore", category=pr.ProbregWarning):
            event = fit.predict_proba(middle[None])[True][0]
        if np.isnan(event):
            break
        ends[int(event)] = middle
    assert np.isnan(event)


def test_a_rare_level_without_events_in_tall_data_leaves_the_rest_as_without_it():
    frame = simulated(rows=30_000)
    frame.loc[:4, ["region", "y"]] = "west", 0
    table = separated_fit(pr.Model("y ~ age + region", frame), match="west").coefficients()
    rest = pr.Model("y ~ age + region", frame[5:]).mle().coefficients()
    assert table.estimate.iloc[-1] == -np.inf
    assert_allclose(table[["estimate", "std_error"]][:-1], rest[["estimate", "std_error"]], 1e-5)


@pytest.mark.parametrize("classes", [2, 3])
def test_an_extreme_outlier_is_not_separation(classes):
    frame = simulated(classes=classes)
    clean = pr.Model("y ~ age + smoker", frame).mle().coefficients()
    steepest = np.argmax([0, *clean.estimate[clean.term == "age"]])
    outlier = pd.DataFrame({"y": [steepest], "age": [1e11], "smoker": [0]})
    table = pr.Model("y ~ age + smoker", pd.concat([frame, outlier])).mle().coefficients()
    assert_allclose(table[["estimate", "std_error"]], clean[["estimate", "std_error"]], rtol=1e-5)


def test_an_extreme_outlier_does_not_hide_separation():
    frame = pd.DataFrame({"x": [0, 0, 0, 0, 1, 2, 1e10], "y": [0, 1, 0, 0, 1, 1, 1]})
    table = separated_fit(pr.Model("y ~ x", frame)).coefficients()
    assert_allclose(table.estimate, [np.log(1 / 3), np.inf])


def test_classes_that_barely_overlap_are_not_separated():
    frame = pd.DataFrame({"x": [-2, -1, 1e-6, 0, 1, 2], "y": [0, 0, 0, 1, 1, 1]})
    fit = pr.Model("y ~ x", frame).mle()
    expected = brute_force.supremum(np.column_stack([np.ones(6), frame.x]), frame.y.to_numpy(), 2)
    assert fit.coefficients().estimate[1] == pytest.approx(expected[2][1], rel=1e-4)


@pytest.mark.parametrize(("factor", "shift"), [(1e-6, 0), (1, 2000), (-1e6, 0)])
def test_units_do_not_change_what_is_infinite(factor, shift):
    frame = ALL_EXPOSED_HAVE_EVENTS.assign(x=lambda f: f.x * factor + shift)
    table = separated_fit(pr.Model("y ~ x", frame)).coefficients()
    assert_allclose(table.estimate, [-np.inf if shift else 0, factor * np.inf], atol=1e-9)


def test_an_aliased_term_is_not_taken_for_a_separated_one():
    frame = simulated().assign(months=lambda f: 12 * f.age)
    frame.loc[frame.region == "south", "y"] = 1
    with pytest.warns(pr.ProbregWarning) as caught:
        table = pr.Model("y ~ age + months + region", frame).mle().coefficients()
    aliasing, separation = caught
    assert (aliasing.category, separation.category) == (
        pr.CollinearityWarning,
        pr.SeparationWarning,
    )
    assert "months" not in str(separation.message)
    assert_array_equal(signs_of(table.estimate), [0, 0, np.nan, 0, 1])


@pytest.mark.parametrize("classes", [2, 3])
def test_dask_and_sparse_rows_give_the_same_limits(classes):
    dask_frames = pytest.importorskip("dask.dataframe")
    frame = simulated(classes=classes).sort_values("smoker")
    frame = frame[(frame.smoker == 0) | (frame.y != 1)]
    columns = ["estimate", "std_error"]
    expected = separated_fit(pr.Model("y ~ age + smoker", frame)).coefficients()[columns]
    for model in (
        pr.Model("y ~ age + smoker", dask_frames.from_pandas(frame, npartitions=3, sort=False)),
        pr.Model.from_arrays(sparse.csr_array(frame[["age", "smoker"]].to_numpy()), frame.y),
    ):
        assert_allclose(separated_fit(model).coefficients()[columns], expected, rtol=1e-6)


def test_training_rows_keep_their_limits_beside_a_code_for_missing():
    x, y = brute_force.small_problem(9, 3)
    x[0, 1] = 999_999
    predicted = separated_fit(pr.Model.from_arrays(x[:, 1:], y)).predict_proba()
    assert_allclose(predicted[0], y == 0)


def test_a_saved_fit_keeps_its_limits(tmp_path):
    x, y = datasets.load_iris(return_X_y=True)
    fit = separated_fit(pr.Model.from_arrays(x[:, :2], y))
    fit.save(tmp_path / "fit")
    loaded = pr.load(tmp_path / "fit")
    assert str(loaded) == str(fit)
    assert_array_equal(
        pr.load(tmp_path / "fit", x[:, :2], y=y).predict_proba(x[:, :2]), fit.predict_proba()
    )


def test_a_summary_leaves_the_limits_of_many_infinite_terms_to_the_profile():
    frame = simulated(3_000).assign(level=lambda f: f.index % 100)
    frame.loc[frame.level >= 94, "y"] = 0
    with pytest.warns(pr.SeparationWarning):
        fit = pr.Model("y ~ age + C(level)", frame).mle()
    assert 'coefficients(interval="profile") gives limits' in " ".join(str(fit).split())


def nearly_equal_columns(rows, edited, difference):
    """The last rows all have the event, and only there is z above x."""
    rng = np.random.default_rng(0)
    x, is_edited = rng.normal(size=rows), np.arange(rows) >= rows - edited
    y = (x - 1 > rng.logistic(size=rows)) | is_edited
    return {"y": y, "x": x, "z": x + difference * is_edited, "g": np.arange(rows) % 20}


@pytest.mark.parametrize("groups", ["", " + (1 | g)"])
@pytest.mark.parametrize(
    "case",
    [(200, 3, 1e-6), (200, 1, 1e-8), (5_000, 3, 1e-5), (200_000, 3, 1e-3), (200_000, 1, 1e-6)],
)
def test_rounding_in_nearly_equal_columns_never_gives_a_finite_estimate(case, groups):
    with pytest.raises(pr.DataError, match=r"separated along 'x'.* 'z'.*I\(z - x\)"):
        pr.Model(f"y ~ x + z{groups}", nearly_equal_columns(*case)).mle()


def test_a_hidden_separation_does_not_stop_fits_that_need_no_mle():
    data = nearly_equal_columns(200, 3, 1e-6)
    model, untangled = pr.Model("y ~ x + z", data), pr.Model("y ~ x + I(z - x)", data)
    # Firth's penalty is the same for any choice of columns.
    assert_allclose(model.firth().predict_proba(), untangled.firth().predict_proba(), atol=1e-6)
    with pytest.warns(pr.ConvergenceWarning, match="stopped short"):
        assert len(model.gradient_descent(epochs=50).losses) == 50


def test_their_difference_is_separated_and_leaves_the_slope_of_the_other_rows():
    data = nearly_equal_columns(5_000, 3, 1e-5)
    fit = separated_fit(pr.Model("y ~ x + I(z - x)", data))
    others = sm.Logit(data["y"][:-3], sm.add_constant(data["x"][:-3])).fit(disp=False)
    assert_allclose(fit.coefficients().estimate, [*others.params, np.inf], rtol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_powers_of_a_year_with_wide_margins_are_not_refused(seed):
    rng = np.random.default_rng(seed)
    year = rng.uniform(1990, 2020, 2_000)
    data = {"y": (year - 2005) ** 3 / 50 > rng.logistic(size=2_000), "year": year}
    raw = pr.Model("y ~ year + I(year**2) + I(year**3)", data).mle()
    centred = sm.Logit(data["y"], np.vander((year - 2005) / 10, 4)).fit(disp=False)
    assert raw.loglik == pytest.approx(centred.llf, abs=1e-5)
