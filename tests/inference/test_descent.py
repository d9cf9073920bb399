import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from cases import UNSEPARATED, beside, reference_model, simulated, two_by_two
from matplotlib import pyplot as plt
from scipy import optimize, sparse, special

import probreg as pr

FORMULA = "y ~ age + dose + smoker + region"
PETALS = np.column_stack(
    [[1.5, 1.4, 1.6, 4.7, 3.3, 4.6, 5.6, 5.1, 5.6], [0.2, 0.2, 0.2, 1.6, 1.1, 1.3, 2.2, 1.5, 1.4]]
)
SPECIES = np.repeat([0, 1, 2], 3)


def softmax_loop(x, y, rate, epochs, size=None, seed=None):
    x, onehot = np.column_stack([np.ones(len(x)), x]), np.eye(y.max() + 1)[y]
    w, losses, rng = np.zeros((x.shape[1], y.max() + 1)), [], np.random.default_rng(seed)
    for _ in range(epochs):
        losses.append(-(onehot * special.log_softmax(x @ w, axis=1)).sum() / len(x))
        order = rng.permutation(len(x))
        for rows in np.split(order, range(size or len(x), len(x), size or len(x))):
            p = special.softmax(x[rows] @ w, axis=1)
            w -= rate * x[rows].T @ (p - onehot[rows]) / len(rows)
    return w.T, losses


def short(model, match="stopped short", **settings):
    with pytest.warns(pr.ConvergenceWarning, match=match):
        fit = model.gradient_descent(**settings)
    assert not fit.converged
    assert fit.coefficients()[["std_error", "lower", "upper"]].isna().all(axis=None)
    return fit


def arrays(classes):
    frame = simulated(classes=classes)
    return frame[["dose", "smoker", "shift"]].to_numpy(), frame.y.to_numpy()


def test_nine_irises_follow_the_textbook_loop():
    model = pr.Model.from_arrays(PETALS, SPECIES)
    fit = short(model, "separated", learning_rate=0.01, epochs=3000, standardize=False)
    weights, losses = softmax_loop(PETALS, SPECIES, 0.01, 3000)
    np.testing.assert_allclose(fit.losses, losses, rtol=0, atol=1e-10)
    np.testing.assert_allclose(fit.weights, weights, atol=1e-10)
    np.testing.assert_allclose(fit.coefficients().estimate, (weights[1:] - weights[0]).ravel())
    assert fit.losses[[0, -1]].round(4).tolist() == [1.0986, 0.5043]
    assert (fit.predict() == SPECIES).sum() == 7


def test_two_classes_follow_the_logistic_loop_with_an_offset():
    x, y = arrays(2)
    offset, z = np.sin(np.arange(len(y))), np.column_stack([np.ones(len(y)), x])
    w, losses = np.zeros(4), []
    for _ in range(40):
        p = special.expit(z @ w + offset)
        losses.append(-np.mean(y * np.log(p) + (1 - y) * np.log(1 - p)))
        w -= 0.3 * z.T @ (p - y) / len(y)
    model = pr.Model.from_arrays(x, y, offset=offset)
    fit = short(model, learning_rate=0.3, epochs=40, standardize=False)
    np.testing.assert_allclose(fit.losses, losses, rtol=0, atol=1e-10)
    np.testing.assert_allclose(fit.coefficients().estimate, w)
    np.testing.assert_allclose(fit.predict_proba()[1], special.expit(z @ w + offset))


@pytest.mark.parametrize("size", [None, 1, 64])
@pytest.mark.parametrize("storage", [np.array, sparse.csr_array])
def test_batches_follow_the_textbook_loop(size, storage):
    x, y = arrays(3)
    model = pr.Model.from_arrays(storage(x), y)
    fit = short(model, learning_rate=0.01, epochs=3, batch_size=size, standardize=False, seed=4)
    weights, losses = softmax_loop(x, y, 0.01, 3, size, seed=4)
    np.testing.assert_allclose(fit.losses, losses, rtol=0, atol=1e-10)
    np.testing.assert_allclose(fit.weights, weights, atol=1e-10)


def test_standardize_is_the_loop_on_z_scores():
    x, y = arrays(3)
    fit = short(pr.Model.from_arrays(x * 1000 + 2000, y), learning_rate=0.2, epochs=20)
    _, losses = softmax_loop((x - x.mean(axis=0)) / x.std(axis=0), y, 0.2, 20)
    np.testing.assert_allclose(fit.losses, losses, rtol=0, atol=1e-10)


@pytest.mark.parametrize("name", UNSEPARATED)
def test_with_no_arguments_it_reaches_the_answer_from_r(name):
    model, answers = reference_model(name)
    fit = model.gradient_descent()
    table = beside(fit.coefficients(), answers["coefficients"])
    np.testing.assert_allclose(table.estimate, table.estimate_r, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(table.std_error, table.std_error_r, rtol=1e-5)
    assert fit.converged and len(fit.losses) < 1000
    assert np.diff(fit.losses).max() < 1e-13


def test_anes96_converges_in_raw_units():
    frame = sm.datasets.anes96.load_pandas().data
    x = frame[["popul", "selfLR", "age", "educ", "income"]]
    expected = sm.MNLogit(frame.PID, sm.add_constant(x)).fit(disp=0)
    fit = pr.Model.from_arrays(x, frame.PID).gradient_descent()
    np.testing.assert_allclose(fit.coefficients().estimate, expected.params.T.stack(), atol=1e-6)
    assert fit.loglik == pytest.approx(expected.llf)
    np.testing.assert_allclose(fit.weights.sum(), 0, atol=1e-9)


@pytest.mark.parametrize(
    "settings", [{"learning_rate": 1}, {"epochs": 300}, {"standardize": False}, {"batch_size": 99}]
)
def test_any_route_to_the_optimum_gives_its_intervals(settings):
    slope = pr.Model("y ~ x", two_by_two()).gradient_descent(**settings).coefficients().iloc[1]
    assert slope.estimate == pytest.approx(np.log(3))
    assert slope.std_error == pytest.approx(np.sqrt(1 / 10 + 1 / 30 + 1 / 20 + 1 / 20))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("rate", [None, 0.1])
def test_weights_equal_repeated_rows(classes, rate):
    frame = simulated(classes=classes)
    repeated = pr.Model(FORMULA, frame.loc[frame.index.repeat(frame["count"])])
    weighted = pr.Model(FORMULA, frame, weights="count")
    first, second = (short(each, learning_rate=rate, epochs=8) for each in (weighted, repeated))
    np.testing.assert_allclose(first.losses, second.losses, rtol=1e-12)


def test_single_rows_respect_their_weights():
    frame = pd.DataFrame({"x": [0, 0, 1, 1], "y": [1, 0, 1, 0], "n": [10, 30, 20, 20]})
    fit = short(pr.Model("y ~ x", frame, weights="n"), batch_size=1, epochs=3000, seed=0)
    np.testing.assert_allclose(fit.coefficients().estimate, np.log([1 / 3, 3]), atol=0.01)


def test_sampling_weights_move_the_estimates_and_give_no_intervals():
    x, y = arrays(2)
    weights = np.exp(np.cos(np.arange(len(y))))
    model = pr.Model.from_arrays(x, y, sampling_weights=weights)
    expected = sm.GLM(y, sm.add_constant(x), sm.families.Binomial(), var_weights=weights).fit()
    table = model.gradient_descent().coefficients()
    np.testing.assert_allclose(table.estimate, expected.params, atol=1e-6)
    assert table.std_error.isna().all()
    with pytest.raises(pr.DataError, match="sampling_weights"):
        model.gradient_descent(prior=pr.Normal(0, 1))


def test_a_gaussian_prior_is_ridge_regression():
    x, y = arrays(2)
    ridge = optimize.root(lambda w: x.T @ (y - special.expit(x @ w)) - w / 0.2**2, np.zeros(3)).x
    model = pr.Model.from_arrays(x, y, intercept=False)
    for settings in ({}, {"learning_rate": 1, "standardize": False}):
        fit = model.gradient_descent(prior=pr.Normal(0, 0.2), **settings)
        np.testing.assert_allclose(fit.weights, [ridge], atol=1e-7)


@pytest.mark.parametrize("prior", [pr.ScaledNormal(), pr.Normal(1, 0.05), {"x0": pr.Normal(0, 1)}])
def test_with_a_prior_separated_data_reach_the_mode(prior):
    model = pr.Model.from_arrays(PETALS, SPECIES)
    fit, mode = model.gradient_descent(prior=prior), model.map(prior)
    pd.testing.assert_frame_equal(fit.coefficients(), mode.coefficients(), atol=1e-5)


@pytest.mark.parametrize(
    "settings", [{}, {"learning_rate": 5}, {"epochs": 99}, {"learning_rate": 1e4, "epochs": 9}]
)
def test_separated_data_never_look_converged(settings):
    complete = pd.DataFrame({"x": [-2.0, -1, 1, 2], "y": [0, 0, 1, 1]})
    short(pr.Model("y ~ x", complete), "separated", **settings)
    short(pr.Model("y ~ x", two_by_two((10, 20), (8, 8))), "separated|diverged", **settings)
    short(pr.Model.from_arrays(PETALS, SPECIES), "separated|diverged", **settings)


@pytest.mark.parametrize("rate", [1, 1e50, 1e308])
@pytest.mark.parametrize("settings", [{}, {"batch_size": 16}, {"prior": pr.Normal(0, 0.01)}])
def test_divergence_is_reported(rate, settings):
    model = pr.Model(FORMULA, simulated(classes=3))
    fit = short(model, "diverged", learning_rate=rate, epochs=50, standardize=False, **settings)
    assert np.isfinite(fit.losses).all()
    np.testing.assert_allclose(fit.predict_proba().sum(axis=1), 1)
    assert "diverged" in str(fit.summary())


@pytest.mark.parametrize("settings", [{}, {"epochs": 1000}, {"epochs": 2}])
def test_an_aliased_term_is_not_reported(settings):
    frame = two_by_two().assign(twin=lambda rows: 2 * rows.x, constant=3.0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = pr.Model("y ~ x + twin + constant", frame).gradient_descent(**settings)
    assert caught[0].category is pr.CollinearityWarning and "twin" in str(caught[0].message)
    estimates = fit.coefficients().estimate
    assert estimates[2:].isna().all()
    np.testing.assert_allclose(
        special.expit(estimates[0] + estimates[1] * frame.x), fit.predict_proba()[1]
    )
    assert fit.converged == (estimates[1] == pytest.approx(np.log(3))) == (len(fit.losses) > 2)


def test_a_wide_sparse_model_converges_only_with_a_prior():
    x = sparse.random_array((200, 5001), density=0.003, rng=0, format="csr")
    y = np.arange(200) % 2
    model = pr.Model.from_arrays(x, y, intercept=False)
    fit = model.gradient_descent(prior=pr.Normal(0, 1))
    beta = fit.coefficients().estimate.to_numpy()
    np.testing.assert_allclose(x.T @ (y - special.expit(x @ beta)), beta, atol=1e-6)
    assert fit.converged and len(fit.losses) < 1000
    short(model, "separation cannot be ruled out|stopped short", learning_rate=1e4, epochs=20)


def test_a_dask_frame_takes_the_same_steps():
    dd = pytest.importorskip("dask.dataframe")
    frame = simulated(classes=3)
    models = [pr.Model(FORMULA, each) for each in (frame, dd.from_pandas(frame, npartitions=2))]
    first, second = (short(model, learning_rate=0.1, epochs=3) for model in models)
    np.testing.assert_allclose(first.losses, second.losses, rtol=1e-12)
    with pytest.raises(pr.DataError, match="batch_size"):
        models[1].gradient_descent(batch_size=8)


@pytest.mark.parametrize("name", ["learning_rate", "epochs", "batch_size", "standardize", "seed"])
@pytest.mark.parametrize("value", [-1, "fast", np.nan])
def test_bad_settings_are_named(name, value):
    with pytest.raises(pr.DataError, match=name):
        pr.Model("y ~ x", two_by_two()).gradient_descent(**{name: value})


def test_the_loss_curve_shows_every_epoch():
    fit = short(pr.Model("y ~ x", two_by_two()), learning_rate=0.1, epochs=7)
    figure = fit.plot_losses()
    np.testing.assert_array_equal(figure.axes[0].lines[0].get_ydata(), fit.losses)
    plt.close(figure)


def test_an_ordered_outcome_is_refused_by_name():
    model = pr.Model("y ~ age", simulated(classes=3), ordinal=True)
    with pytest.raises(pr.DataError, match="gradient_descent"):
        model.gradient_descent(prior=pr.Normal(0, 1))


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("epochs", [3, 2_000])
def test_a_few_separated_rows_are_found_however_short_the_descent(classes, epochs):
    y = np.arange(120) % classes
    x = np.column_stack([(y == 1) & (np.arange(120) < 10), np.sin(np.arange(120))])
    with pytest.warns(pr.SeparationWarning, match="separated"):
        pr.Model.from_arrays(x, y).gradient_descent(learning_rate=1, epochs=epochs)
