"""The conditional likelihood and its fits, against R, enumeration and equivalent models."""

import itertools

import numpy as np
import pandas as pd
import pytest
from brute_force import separated_pairs, sign_on_cone, slope
from cases import beside, design_case, simulated
from numpy.testing import assert_allclose
from scipy import optimize, sparse, special, stats

import probreg as pr
from probreg.families.conditional import Conditional
from probreg.families.sets import Sets


def matched(sizes, cases, seed=0):
    """Columns set, a, b and y, with the rows shuffled."""
    rng = np.random.default_rng(seed)
    sets = np.arange(len(sizes)).repeat(sizes)
    frame = pd.DataFrame({"set": sets, "a": rng.normal(size=len(sets))})
    frame["b"] = rng.integers(0, 2, len(sets))
    liability = frame.a - frame.b / 2 + rng.logistic(size=len(sets))
    frame["y"] = 1 * (liability.groupby(sets).rank(ascending=False) <= np.repeat(cases, sizes))
    return frame.sample(frac=1, random_state=seed)


def mixed(seed=0):
    return matched([2, 3, 5, 7, 11, 4] * 4, [1, 2, 1, 3, 6, 2] * 4, seed)


def log_sum_over_subsets(logits, cases):
    """The textbook's recursion, on the log scale."""
    sums = np.append(0.0, np.full(cases, -np.inf))
    for logit in logits:
        sums[1:] = np.logaddexp(sums[1:], sums[:-1] + logit)
    return sums[-1]


def loglik(frame, beta):
    logits = frame[["a", "b"]].to_numpy() @ beta
    y, groups = frame.y.to_numpy(), frame.groupby("set").indices.values()
    return logits @ y - sum(log_sum_over_subsets(logits[i], y[i].sum()) for i in groups)


def numbers(fit):
    return fit.coefficients()[["estimate", "std_error"]].to_numpy()


def fitted(frame, formula="y ~ a + b", **options):
    return pr.Model(formula, frame, sets="set", **options).mle()


@pytest.mark.parametrize("name", ["infert", "infert_pooled", "travel"])
def test_matches_r(name):
    frame, answers = design_case(name)
    fit = pr.Model(answers["formula"], frame, **answers["options"]).mle()
    table = beside(fit.coefficients(), answers["coefficients"])
    assert_allclose(table.estimate, table.estimate_r, rtol=1e-5)
    assert_allclose(table.std_error, table.std_error_r, rtol=1e-5)
    assert fit.loglik == pytest.approx(answers["loglik"], abs=1e-7)


@pytest.mark.parametrize("spread", [0, 1, 20, 1e4])
def test_family_equals_enumeration_of_subsets(spread):
    rng, frame = np.random.default_rng(1), mixed().sort_values("set")[:32]
    y, sets = frame.y.to_numpy(float), frame.set.to_numpy()
    logits, z = 5_000 + spread * rng.normal(size=(3, 1, 32)), rng.normal(size=(2, 32))
    family = Conditional.within(Sets(sets, y > 0))
    batch = family(logits, y[None])
    for each, log_prob, score in zip(logits, batch.log_prob(), batch.score(), strict=True):
        information = 0
        for rows in frame.groupby("set").indices.values():
            every = np.array(list(itertools.product([0, 1], repeat=len(rows))))
            every, own = every[every.sum(axis=1) == y[rows].sum()], each[0, rows] - 5_000
            expected = own @ y[rows] - special.logsumexp(every @ own)
            assert log_prob[rows].sum() == pytest.approx(expected, rel=1e-11, abs=1e-11)
            p = special.softmax(every @ own)
            assert_allclose(score[0, rows], y[rows] - p @ every, atol=1e-11)
            information += np.cov(z[:, rows] @ every.T, aweights=p, ddof=0)
        assert_allclose(family(each, y[None]).covariance(z, None), information, atol=1e-10)


@pytest.mark.parametrize("cases", [2, 300, 999])
@pytest.mark.parametrize("spread", [0, 3, 300])
def test_a_large_set_equals_the_recursion(cases, spread):
    logits, y = spread * np.random.default_rng(0).normal(size=1_000), np.arange(1_000) < cases
    rows = Conditional.within(Sets(np.zeros(1_000, int), y))(logits[None], 1.0 * y[None])
    expected = logits @ y - log_sum_over_subsets(logits, cases)
    assert rows.log_prob().sum() == pytest.approx(expected, rel=1e-11)
    assert rows.score().sum() == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("frame", [mixed(), matched([1_000], [300])], ids=["mixed", "large"])
def test_estimates_and_errors_match_finite_differences_even_when_shifted(frame):
    fit = fitted(frame.assign(a=frame.a + 2_000))
    beta, errors = numbers(fit).T

    def score(at):
        return slope(lambda b: loglik(frame, b), at, 1e-3)

    assert fit.loglik == pytest.approx(loglik(frame, beta), abs=1e-8)
    assert_allclose(score(beta) * errors, 0, atol=1e-5)
    assert_allclose(errors**2, np.linalg.inv(-slope(score, beta, 1e-3)).diagonal(), rtol=1e-4)


def test_simulated_cases_have_their_conditional_distribution():
    logits, y = np.array([0, 1, 2, 0.5, -1, 0, 2]), np.array([1, 0, 0, 1, 1, 0, 0])
    family = Conditional.within(Sets(np.repeat([0, 1], [3, 4]), y > 0))
    draws = family(np.tile(logits, (20_000, 1, 1)), y[None]).simulate(np.random.default_rng(0))
    for rows in (slice(3), slice(3, 7)):
        patterns, counts = np.unique(draws[:, rows], axis=0, return_counts=True)
        assert (patterns.sum(axis=1) == y[rows].sum()).all()
        expected = 20_000 * special.softmax(patterns @ logits[rows])
        assert stats.chisquare(counts, expected).pvalue > 0.01


def test_pymc_form_has_the_same_density_and_gradient():
    import pymc as pm

    frame, beta = mixed().sort_values("set"), np.array([2.0, -1.0])
    family = Conditional.within(Sets(frame.set.to_numpy(), frame.y.to_numpy() > 0))
    with pm.Model() as model:
        logits = frame[["a", "b"]].to_numpy() @ pm.Flat("beta", shape=2)
        family.pymc_outcome("y", logits[:, None], observed=frame.y.to_numpy())
    both = model.compile_fn([model.logp(), model.dlogp()], mode="FAST_COMPILE")
    value, gradient = both({"beta": beta})
    assert value == pytest.approx(loglik(frame, beta))
    assert_allclose(gradient, slope(lambda b: loglik(frame, b), beta), rtol=1e-6)


@pytest.mark.parametrize("count", [60, 12_000])
def test_pairs_equal_logistic_regression_on_differences(count):
    frame = matched([2] * count, [1] * count).assign(a=lambda frame: 1e7 * frame.a)
    first, second = (frame.groupby("set").nth(i).set_index("set").sort_index() for i in (0, 1))
    expected = pr.Model.from_arrays((first - second)[["a", "b"]], first.y, intercept=False).mle()
    fit = fitted(frame)
    assert_allclose(numbers(fit), numbers(expected), rtol=1e-5)
    assert fit.loglik == pytest.approx(expected.loglik)


@pytest.mark.parametrize("terms", ["option:age + option:region", "option:(age + region)"])
def test_a_choice_with_only_the_choosers_predictors_equals_softmax(terms):
    people = simulated(classes=3).reset_index(names="set")
    frame = people.merge(pd.DataFrame({"option": pd.Categorical([0, 1, 2])}), how="cross")
    frame["chosen"] = frame.y == frame.option.astype(int)
    fit, expected = (
        fitted(frame, f"chosen ~ option + {terms}"),
        pr.Model("y ~ age + region", people),
    )
    table = expected.mle().coefficients()
    names = "option[T." + table.outcome.astype(str) + "]:" + table.term
    ours = fit.coefficients().set_index("term").loc[names.str.removesuffix(":Intercept")]
    assert len(fit.coefficients()) == len(table)
    assert_allclose(ours[["estimate", "std_error"]], table[["estimate", "std_error"]], rtol=1e-5)
    with pytest.warns(pr.CollinearityWarning, match="'age'"):
        crossed = fitted(frame, "chosen ~ option * age + option:region").coefficients()
    assert_allclose(crossed.set_index("term").estimate[ours.index], ours.estimate, rtol=1e-5)


def test_weights_equal_repeated_sets():
    frame = mixed().assign(count=lambda frame: frame.set % 4)
    copies = [frame[frame["count"] > i].assign(set=lambda f, i=i: f.set + 99 * i) for i in range(3)]
    fit, expected = fitted(frame, weights="count"), fitted(pd.concat(copies))
    assert_allclose(numbers(fit), numbers(expected), rtol=1e-6)
    assert fit.loglik == pytest.approx(expected.loglik)
    with pytest.raises(pr.DataError, match="a weight belongs to a whole set"):
        fitted(frame.assign(count=frame.b + 1), weights="count")


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_arrays_equal_the_formula(form):
    frame = mixed()
    x, labels = form(frame[["a", "b"]].to_numpy()), [f"s{each}" for each in frame.set]
    fit, expected = pr.Model.from_arrays(x, frame.y.to_numpy(), sets=labels).mle(), fitted(frame)
    assert_allclose(numbers(fit), numbers(expected), rtol=1e-6)
    assert_allclose(fit.predict_proba(x, sets=labels), expected.predict_proba(), rtol=1e-6)
    assert_allclose(fit.effects().std_error, expected.effects().std_error, rtol=1e-5)


def test_many_blocks_of_unequal_sets_equal_their_counts():
    frame = mixed()
    many = pd.concat([frame.assign(set=frame.set + 99 * i) for i in range(700)])
    expected = fitted(frame.assign(count=700), weights="count")
    assert_allclose(numbers(fitted(many)), numbers(expected), rtol=1e-5)


def test_sets_with_one_outcome_are_dropped_and_counted():
    frame = mixed()
    idle = matched([3, 4, 1], [0, 4, 1]).assign(set=lambda frame: frame.set + 99)
    fit = fitted(pd.concat([idle, frame]))
    assert_allclose(numbers(fit), numbers(fitted(frame)), rtol=1e-6)
    assert (fit._schema.n_sets, fit._schema.n_sets_dropped) == (24, 3)
    assert f"{len(frame)} used, {len(idle)} in the dropped sets, none with a missing" in str(fit)


def test_rows_used_missing_and_in_dropped_sets_add_up_and_are_saved(tmp_path):
    frame = mixed()
    idle = matched([3, 4], [0, 4]).assign(set=lambda frame: frame.set + 99)
    idle.loc[idle.index[0], "y"] = np.nan
    fitted(pd.concat([idle, frame], ignore_index=True)).save(tmp_path / "fit")
    rows = f"{len(frame)} used, 6 in the dropped sets, 1 dropped for a missing"
    assert rows in str(pr.load(tmp_path / "fit"))


def test_two_columns_for_the_sets_are_refused_with_a_way_to_combine_them():
    data = mixed().assign(c=lambda frame: frame.set // 5, d=lambda frame: frame.set % 5)
    with pytest.raises(pr.DataError, match="sets= takes the name of one column") as refusal:
        pr.Model("y ~ a", data, sets=["c", "d"])
    combined = eval(str(refusal.value).split("In pandas: ")[1].rstrip("."))
    assert pr.Model("y ~ a", data, sets=combined).mle().loglik == pytest.approx(
        pr.Model("y ~ a", data, sets="set").mle().loglik
    )


def test_a_predictor_that_is_constant_within_sets_is_named_and_the_rest_fitted():
    frame = mixed().assign(age=lambda frame: 40.1 + frame.set / 7)
    with pytest.warns(pr.CollinearityWarning, match="'age'"):
        fit = fitted(frame, "y ~ age + a + b")
    assert np.isnan(numbers(fit)[0]).all()
    assert_allclose(numbers(fit)[1:], numbers(fitted(frame)), rtol=1e-6)
    with pytest.warns(pr.CollinearityWarning, match="'c'"):
        fit = fitted(frame.assign(c=frame.a + frame.age), "y ~ a + b + c")
    assert_allclose(numbers(fit)[:2], numbers(fitted(frame)), rtol=1e-6)
    with pytest.warns(pr.CollinearityWarning, match="'age'"):
        assert np.isnan(numbers(fitted(frame, "y ~ age"))).all()


def test_profile_limits_term_tests_and_the_null_model():
    frame = mixed()
    fit = fitted(frame)

    def drop(a):
        best = optimize.minimize_scalar(lambda b: -loglik(frame, np.array([a, b])))
        return 2 * (fit.loglik + best.fun)

    limits = fit.coefficients(interval="profile").loc[0, ["lower", "upper"]]
    assert_allclose([drop(each) for each in limits], stats.chi2.ppf(0.95, 1), rtol=1e-3)
    assert fit.test_terms().statistic[0] == pytest.approx(drop(0))
    assert f"McFadden's R²: {1 - fit.loglik / loglik(frame, np.zeros(2)):.3f}" in str(fit)


@pytest.mark.filterwarnings("ignore::probreg.SeparationWarning")
@pytest.mark.parametrize("seed", range(40))
def test_separation_matches_linear_programmes(seed):
    rng = np.random.default_rng(seed)
    while True:
        sizes = rng.integers(2, 6, rng.integers(2, 5))
        frame = matched(sizes, rng.integers(1, sizes), seed)
        frame["a"] = frame.a.round(seed % 3)
        pairs = frame[frame.y == 1].merge(frame[frame.y == 0], on="set")
        gaps = pairs[["a_x", "b_x"]].to_numpy() - pairs[["a_y", "b_y"]].to_numpy()
        if np.linalg.matrix_rank(gaps) == 2:
            break
    fit = fitted(frame)
    estimates = fit.coefficients().estimate.to_numpy()
    signs = np.where(np.isfinite(estimates), 0, np.sign(estimates))
    assert_allclose(signs, [sign_on_cone(gaps, each) for each in np.eye(2)])
    strict = 1.0 * separated_pairs(gaps)
    far = optimize.linprog(np.zeros(2), -gaps, -40 * strict, bounds=(None, None)).x
    best = optimize.minimize(lambda beta: -loglik(frame, beta), far)
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-6)


def test_a_large_set_that_is_wholly_separated():
    frame = matched([1_000], [300])
    with pytest.warns(pr.SeparationWarning, match="inf for 'a'"):
        fit = fitted(frame.assign(a=frame.a + 20 * frame.y))
    assert_allclose(fit.coefficients().estimate, [np.inf, np.nan])
    assert fit.loglik == pytest.approx(0, abs=1e-9)


def test_refusals_name_their_cause():
    with pytest.raises(pr.DataError, match="10,001 rows, and the limit is 10,000"):
        fitted(matched([10_001], [2]))
    assert np.isfinite(fitted(matched([10_001] * 2, [1, 1]), "y ~ a").loglik)
    model = pr.Model("y ~ a + b", mixed(), sets="set")
    for name in ("firth", "gradient_descent"):
        with pytest.raises(pr.DataError, match=name):
            getattr(model, name)()
    with pytest.raises(pr.DataError, match=r"plot_probabilities.* sets="):
        model.mle().plot_probabilities("a")
    jax = pytest.importorskip("jax")
    with pytest.raises(pr.DataError, match="sets= runs on the CPU"):
        fitted(mixed(), device=jax.devices()[0])
