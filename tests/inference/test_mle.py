"""Maximum likelihood against R, statsmodels and closed forms."""

import subprocess
import sys

import brute_force
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from cases import UNSEPARATED, beside, reference_model, simulated, two_by_two
from numpy.testing import assert_allclose
from scipy import sparse, special

import probreg as pr
from probreg.inference.optimise import optimiser

FORMULA = "y ~ age + dose + region + smoker"


def assert_matches_statsmodels(fit, x, y):
    theirs = sm.MNLogit(y, sm.add_constant(x)).fit(disp=False, tol=1e-12, maxiter=100)
    table, errors = fit.coefficients(), np.ravel(theirs.bse, "F")
    assert np.abs((table.estimate - np.ravel(theirs.params, "F")) / errors).max() < 1e-5
    assert_allclose(table.std_error, errors, rtol=1e-5)
    assert_allclose(fit.loglik, theirs.llf, rtol=1e-10)


@pytest.mark.parametrize("name", UNSEPARATED)
def test_matches_r(name):
    model, answers = reference_model(name)
    fit = model.mle()
    table = beside(fit.coefficients(), answers["coefficients"])
    assert np.abs((table.estimate - table.estimate_r) / table.std_error_r).max() < 1e-5
    assert_allclose(table.std_error, table.std_error_r, rtol=1e-5)
    assert_allclose([fit.loglik, fit.nobs], [answers["loglik"], answers["nobs"]], rtol=1e-9)


@pytest.mark.parametrize("outcome", ["vote", "PID"])
def test_matches_statsmodels_on_anes96(outcome):
    frame = sm.datasets.anes96.load_pandas().data
    columns = ["logpopul", "selfLR", "age", "educ", "income"]
    fit = pr.Model(f"{outcome} ~ {' + '.join(columns)}", frame).mle()
    assert_matches_statsmodels(fit, frame[columns], frame[outcome])
    if outcome == "vote":
        theirs = sm.Logit(frame.vote, sm.add_constant(frame[columns])).fit(disp=False)
        ours = fit.coefficients()[["estimate", "lower", "upper", "p_value"]]
        expected = np.column_stack([theirs.params, theirs.conf_int(), theirs.pvalues])
        assert_allclose(ours, expected, rtol=1e-5)


@pytest.mark.parametrize(("classes", "shift"), [(2, 0), (2, 7), (4, 0)])
def test_tall_data_with_rare_levels_and_events_match_statsmodels(classes, shift):
    rng = np.random.default_rng(3)
    x = np.column_stack([rng.lognormal(0, 1, (60_000, 3)) * [1, 100, 0.01], np.zeros(60_000)])
    logits = np.log(x[:, :3]) @ rng.normal(0, 0.5, (3, classes)) - shift * np.arange(classes)
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    x[:8, 3], y[:8] = 1, np.arange(8) % classes
    fit = pr.Model.from_arrays(x, y).mle()
    start = fit.coefficients().estimate.round(2).to_numpy()
    theirs = sm.MNLogit(y, sm.add_constant(x)).fit(start, disp=False, tol=1e-12)
    errors = theirs.bse.ravel("F")
    assert np.abs((fit.coefficients().estimate - theirs.params.ravel("F")) / errors).max() < 1e-5
    assert_allclose(fit.coefficients().std_error, errors, rtol=1e-5)


@pytest.mark.parametrize("code", [99_999, 1e9])
def test_an_outlier_against_the_trend_of_tall_data_takes_few_newton_steps(code, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30_000, 2))
    y = x @ [1, 0.5] + rng.logistic(size=len(x)) > 0
    x[5, 0], y[5] = code, False
    points, point = [], optimiser.Point
    monkeypatch.setattr(optimiser, "Point", lambda *at: points.append(at) or point(*at))
    beta = pr.Model.from_arrays(x, y).mle().coefficients().estimate.to_numpy()
    design = sm.add_constant(x)
    assert_allclose((y - pr.sigmoid(design @ beta)) @ design, 0, atol=1e-4)
    assert len(points) < 60


@pytest.mark.parametrize("period", [2, 11])
def test_uncopied_rows_with_a_period_match_statsmodels(period):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300_000, 7))
    x[:, 0] = np.arange(len(x)) % period == 1
    y = x @ rng.normal(0, 0.5, 7) + rng.logistic(size=len(x)) > 0
    table = pr.Model.from_arrays(x, y).mle().coefficients()
    theirs = sm.Logit(y, sm.add_constant(x), check_rank=False).fit(disp=False, tol=1e-12)
    assert_allclose(table.estimate, theirs.params, atol=1e-9)
    assert_allclose(table.std_error, theirs.bse, rtol=1e-6)


def test_two_by_two_has_the_closed_form():
    row = pr.Model("y ~ x", two_by_two()).mle().coefficients().iloc[1]
    assert_allclose(
        [row.estimate, row.std_error], [np.log(3), np.sqrt(1 / 10 + 1 / 30 + 2 / 20)], 1e-6
    )


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("method", ["mle", "map"])
def test_weights_equal_repeated_rows(classes, method):
    frame = simulated(150, classes)
    formula = "y ~ center(age) + bs(dose, df=4) + region"
    weighted = getattr(pr.Model(formula, frame, weights="count"), method)()
    repeated = getattr(pr.Model(formula, frame.loc[frame.index.repeat(frame["count"])]), method)()
    pd.testing.assert_frame_equal(weighted.coefficients(), repeated.coefficients(), rtol=1e-5)
    assert_allclose([weighted.loglik, weighted.nobs], [repeated.loglik, repeated.nobs])


def test_offset_matches_statsmodels():
    frame = simulated()
    fit = pr.Model("y ~ age + dose", frame, offset="shift").mle()
    x = sm.add_constant(frame[["age", "dose"]])
    theirs = sm.GLM(frame.y, x, sm.families.Binomial(), offset=frame["shift"]).fit(tol=1e-12)
    assert_allclose(fit.coefficients().estimate, theirs.params, rtol=1e-7)
    assert_allclose(fit.predict_proba(frame)[1], theirs.fittedvalues)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("unit", "origin"), [(1e-4, 0), (1, 2000), (1e12, 0), (1e-3, 1e6)])
def test_units_and_origin_only_rescale_the_answer(classes, unit, origin):
    frame = simulated(200, classes)
    clean = pr.Model(FORMULA, frame).mle().coefficients().query("term == 'age'")
    moved = pr.Model(FORMULA, frame.assign(age=frame.age * unit + origin)).mle().coefficients()
    columns = ["estimate", "std_error"]
    assert_allclose(moved.query("term == 'age'")[columns] * unit, clean[columns], rtol=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("code", [1e4, 999_999_999])
def test_an_outlier_that_fits_perfectly_does_not_stop_the_optimiser_early(classes, code):
    frame = simulated(300, classes)
    clean = pr.Model("y ~ age + dose", frame).mle().coefficients()
    slopes = np.append(0, clean.query("term == 'dose'").estimate)
    outlier = pd.DataFrame({"y": [slopes.argmax()], "age": [50], "dose": [code]})
    table = pr.Model("y ~ age + dose", pd.concat([frame, outlier])).mle().coefficients()
    pd.testing.assert_frame_equal(table, clean, rtol=1e-4)


def test_raw_powers_of_year_fit_as_well_as_orthogonal_ones():
    frame = simulated().assign(year=np.arange(300) % 21 + 2000)
    raw = pr.Model("y ~ year + I(year**2) + I(year**3)", frame).mle()
    orthogonal = pr.Model("y ~ poly(year, 3)", frame).mle()
    pd.testing.assert_frame_equal(raw.predict_interval(), orthogonal.predict_interval(), rtol=1e-6)
    assert_allclose(raw.coefficients().p_value[3], orthogonal.coefficients().p_value[3], rtol=1e-5)


@pytest.mark.parametrize("method", ["mle", "map"])
def test_an_unconverged_fit_is_an_error(method, monkeypatch):
    monkeypatch.setattr(optimiser, "_MOST_NEWTON_STEPS", 0)
    with pytest.raises(pr.ConvergenceError):
        getattr(pr.Model(FORMULA, simulated()), method)()


@pytest.mark.parametrize("labels", [[False, True], ["no", "yes"], [1, 2], [-1.0, 1.0]])
def test_any_two_labels_give_the_same_answer(labels):
    frame = two_by_two()
    fit = pr.Model("y ~ x", frame.assign(y=np.array(labels)[frame.y])).mle()
    assert fit.classes == list(fit.predict_proba().columns) == labels
    assert list(fit.odds_ratios().outcome) == labels[1:]
    assert_allclose(fit.odds_ratios().odds_ratio, 3)


def test_a_formula_can_use_the_callers_functions():
    def decades(age):
        return age / 10

    frame = simulated()
    expected = pr.Model("y ~ age", frame).mle().odds_ratios(per={"age": 10}).odds_ratio
    assert_allclose(pr.Model("y ~ decades(age)", frame).mle().odds_ratios().odds_ratio, expected)


def test_a_misspelt_keyword_lists_the_valid_ones():
    with pytest.raises(pr.DataError, match="Did you mean 'weights'"):
        pr.Model("y ~ x", two_by_two(), weight="n")
    with pytest.raises(pr.DataError, match="'robust', 'cluster'"):
        pr.Model("y ~ x", two_by_two()).mle(cov_type="HC0")


def test_editing_an_uncopied_array_is_noticed_and_changes_no_fit():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(110_000, 10)), rng.integers(0, 2, 110_000)
    fit = pr.Model.from_arrays(x, y).mle()
    before = fit.coefficients()
    x[5, 5] += 1
    pd.testing.assert_frame_equal(fit.coefficients(), before)
    with pytest.raises(pr.DataError, match="have changed"):
        fit.predict_proba()


def test_an_mle_loads_neither_pymc_nor_a_plotting_library():
    script = """
import sys, probreg as pr
print(pr.Model("y ~ x", {"y": [0, 1, 0, 1, 1], "x": [1, 2, 3, 4, 5]}).mle())
assert not {"pymc", "pytensor", "arviz", "matplotlib", "jax", "statsmodels"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_a_few_rows_a_level_are_said_to_bias_the_fit():
    frame = simulated(rows=120).assign(pair=lambda f: f.index // 2, y=lambda f: f.index % 2)
    with pytest.warns(pr.ProbregWarning, match=r"'C\(pair\)'.*2 rows a level.*biased.*sets="):
        fit = pr.Model("y ~ age + C(pair)", frame).mle()
    assert "maximum likelihood is biased" in " ".join(str(fit).split())
    assert "biased" not in str(pr.Model("y ~ age + C(pair)", frame.assign(n=20), weights="n").mle())


@pytest.mark.parametrize(("rows", "code"), [(300, 1e8 - 1), (20_000, 1e8 - 1), (300, 1e12 - 1)])
@pytest.mark.parametrize("outcomes", [(0, 1), (1, 1), (0, 0)])
def test_a_code_for_missing_in_two_columns_leaves_the_errors_right(rows, code, outcomes):
    frame = simulated(rows).assign(dose=lambda f: 10 * f.dose)
    frame.loc[[5, 6], ["age", "dose"]], frame.loc[[5, 6], "y"] = code, outcomes
    table = pr.Model("y ~ age + dose", frame).mle().coefficients()
    # In the difference the codes cancel exactly, and QR does not square what is left.
    x = np.column_stack([np.ones(rows), frame.age, frame.dose - frame.age])
    back = np.array([[1, 0, 0], [0, 1, -1], [0, 0, 1]])
    logits = x @ np.linalg.solve(back, table.estimate)
    root = np.linalg.qr(x * np.sqrt(special.expit(logits) * special.expit(-logits))[:, None])[1]
    errors = np.linalg.norm(back @ np.linalg.inv(root), axis=1)
    assert_allclose(table.std_error, errors, rtol=1e-4)
    newton_step = np.linalg.solve(root.T, x.T @ (frame.y - special.expit(logits)))
    assert_allclose(newton_step, 0, atol=1e-4)


@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
def test_the_saved_centres_and_scales_are_no_rows_values(stored, tmp_path):
    frame = simulated()
    x = frame[["age", "dose"]].to_numpy()
    pr.Model.from_arrays(stored(x), frame.y).mle().save(tmp_path / "fit")
    basis = pr.load(tmp_path / "fit")._estimates.parameters.basis
    for values in (basis.centre, basis.centre + basis.scale, basis.centre - basis.scale):
        assert not np.isclose(x, values, rtol=1e-9).any()


@pytest.mark.filterwarnings("ignore::probreg.SeparationWarning")
@pytest.mark.parametrize("seed", [102, 173, 203, 227, 255, 279])
def test_weights_that_mix_one_and_a_billion_solve_the_score_equations(seed):
    classes = 2 + seed % 2
    x, y = brute_force.small_problem(seed, classes)
    weights = np.where(np.random.default_rng(seed).random(len(y)) < 0.3, 10**9, 1)
    p = pr.Model.from_arrays(x[:, 1:], y, weights=weights).mle().predict_proba().to_numpy()
    # Each residual is a sum of the other classes' probabilities, so 1 - p is never formed.
    score = np.einsum("n,nk,nkd->d", weights, p, brute_force.leads(x, y, classes))
    assert_allclose(score, 0, atol=1e-5)


@pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("seed", [21, 37, 48, 51, 64, 79, 118])
def test_a_huge_value_beside_separation_gives_the_limits_of_a_large_one_or_an_error(seed, stored):
    x, y = brute_force.small_problem(seed, 2 + seed % 2)
    x[0, 1] = 1e3
    constraints = brute_force.leads(x, y, 2 + seed % 2).reshape(-1, x.shape[1] * (1 + seed % 2))
    expected = [brute_force.sign_on_cone(constraints, e) for e in np.eye(constraints.shape[1])]
    for value in (1e5, 1e9, 1e12):
        x[0, 1] = value
        try:
            found = pr.Model.from_arrays(stored(x[:, 1:]), y).mle().coefficients().estimate
        except (pr.DataError, pr.ConvergenceError) as error:
            assert value > 1e5 and "code" in str(error)
        else:
            np.testing.assert_array_equal(np.where(np.isfinite(found), 0, np.sign(found)), expected)
