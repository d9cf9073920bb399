import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from cases import simulated, two_by_two
from scipy import optimize, special, stats

import probreg as pr


@pytest.fixture(autouse=True)
def leaves_settings_alone():
    plt.switch_backend("agg")
    before = dict(plt.rcParams)
    yield
    plt.close("all")
    assert dict(plt.rcParams) == before


def marked(ax, marker):
    return [line.get_xdata()[0] for line in ax.lines if line.get_marker() == marker]


def test_the_forest_has_a_log_panel_for_each_outcome():
    fit = pr.Model("y ~ age + smoker", simulated(classes=3)).mle()
    figure, table = fit.plot(), fit.odds_ratios()
    assert [ax.get_title() for ax in figure.axes] == ["1\nvs 0", "2\nvs 0"]
    for ax, (_, part) in zip(figure.axes, table.groupby("outcome"), strict=True):
        assert ax.get_xscale() == "log"
        np.testing.assert_allclose(marked(ax, "o"), part.odds_ratio)
        bars = [line.get_xdata() for line in ax.lines[1:] if len(line.get_xdata()) == 2]
        np.testing.assert_allclose(bars, part[["lower", "upper"]])


def test_the_forest_draws_on_the_callers_axes():
    fit = pr.Model("y ~ age + smoker", simulated(classes=4)).mle()
    figure, axes = plt.subplots(1, 4)
    assert fit.plot(ax=axes[0]) is fit.plot(ax=axes[1:], terms="age") is figure
    assert [len(marked(ax, "o")) for ax in axes] == [6, 1, 1, 1]
    with pytest.raises(pr.DataError, match="3 panels"):
        fit.plot(ax=axes[:2])
    with pytest.raises(pr.DataError, match="Did you mean 'age'"):
        fit.plot(terms=["aeg", "smoker"])


def test_an_infinite_estimate_is_an_arrow():
    with pytest.warns(pr.SeparationWarning):
        (ax,) = pr.Model("y ~ x", two_by_two((10, 20), (8, 8))).mle().plot().axes
    assert (len(marked(ax, ">")), marked(ax, "<"), marked(ax, "o")) == (1, [], [])


def test_seven_outcomes_by_fifteen_long_labels_do_not_overlap():
    rng = np.random.default_rng(0)
    names = [f"Price in $ of \\item_{j} {{with}} $ a long description" for j in range(15)]
    x = pd.DataFrame(rng.normal(size=(800, 15)), columns=names)
    figure = pr.Model.from_arrays(x, rng.integers(0, 8, 800)).mle().plot()
    figure.savefig(io.BytesIO(), format="raw")
    for labels in (figure.axes[0].get_yticklabels(), figure.axes[0].get_xticklabels()):
        boxes = [label.get_window_extent() for label in labels]
        assert all(box.count_overlaps(boxes) == 1 and box.x0 >= 0 for box in boxes)


@pytest.mark.parametrize("classes", [2, 3])
def test_curves_are_predictions_at_the_values_that_the_plot_states(classes):
    data = simulated(classes=classes)
    fit = pr.Model("y ~ poly(age, 2) * smoker + dose + region", data).map()
    figure, dose = fit.plot_probabilities("age", by="smoker"), round(data.dose.mean(), 2)
    assert f"dose={dose}, region=east" in figure.get_supxlabel().replace("\n", " ")
    ax = figure.axes[-1]
    for smoker, (line, band) in enumerate(zip(ax.lines, ax.collections, strict=True)):
        rows = pd.DataFrame({"age": line.get_xdata(), "smoker": smoker, "dose": dose})
        expected = fit.predict_interval(rows.assign(region="east"))
        expected = expected[expected.outcome == classes - 1]
        np.testing.assert_allclose(line.get_ydata(), expected.probability)
        edges = band.get_paths()[0].vertices[:, 1]
        assert (edges.min(), edges.max()) == pytest.approx(
            (expected.lower.min(), expected.upper.max())
        )


def test_a_two_valued_variable_gets_the_observed_shares():
    data = two_by_two()
    for model in (pr.Model("y ~ C(x)", data), pr.Model.from_arrays(data[["x"]], data.y)):
        (points,) = model.mle().plot_probabilities("x").axes[0].lines
        np.testing.assert_allclose(points.get_ydata(), [10 / 40, 20 / 40])


def test_a_fit_without_intervals_has_a_curve_and_no_band():
    with pytest.warns(pr.ConvergenceWarning):
        fit = pr.Model("y ~ age", simulated()).gradient_descent(epochs=1)
    figure = fit.plot_probabilities("age")
    age, probability = figure.axes[0].lines[0].get_data()
    np.testing.assert_allclose(probability, fit.predict_proba(pd.DataFrame({"age": age}))[1])
    assert "intervals" not in figure.get_supxlabel()


def test_the_offset_is_held_at_its_mean():
    data = simulated().assign(shift=lambda d: d["shift"] + 2)
    fit = pr.Model("y ~ age", data, offset="shift").mle()
    (line,) = fit.plot_probabilities("age").axes[0].lines
    intercept, slope = fit.coefficients().estimate
    expected = special.expit(intercept + slope * line.get_xdata() + data["shift"].mean())
    np.testing.assert_allclose(line.get_ydata(), expected)


def test_the_coefficient_plot_has_the_profile_likelihood_and_the_prior():
    model = pr.Model("y ~ x", two_by_two((10, 40), (7, 8)))
    figure = pr.compare(model.mle(), model.map(pr.Normal(0.5, 0.7))).plot_coefficient("x")
    likelihood, _, prior, *_ = figure.axes[0].lines
    x, height = prior.get_data()
    np.testing.assert_allclose(height, np.exp(-0.5 * ((x - 0.5) / 0.7) ** 2))

    def profile(slope):
        def loss(a):
            return -stats.binom.logpmf([10, 7], [40, 8], special.expit([a, a + slope])).sum()

        return -optimize.minimize_scalar(loss, (-2, 0)).fun

    x, height = (each[::25] for each in likelihood.get_data())
    np.testing.assert_allclose(
        height, np.exp([profile(b) - profile(np.log(21)) for b in x]), atol=0.005
    )


def test_the_default_prior_is_drawn_with_its_stated_sd_against_any_reference():
    data = simulated(classes=3)
    fits = [pr.Model("y ~ age", data, reference=reference).map() for reference in (0, 2)]
    comparison = pr.compare(*fits)
    first, second, prior, *_ = comparison.plot_coefficient("age", outcome=1).axes[0].lines
    x, height = prior.get_data()
    np.testing.assert_allclose(height, np.exp(-0.5 * (x * data.age.std(ddof=0) / 2.5) ** 2))
    np.testing.assert_allclose(
        np.interp(x, *first.get_data()), np.interp(x, *second.get_data()), atol=1e-4
    )
    with pytest.raises(pr.DataError, match="Pass outcome="):
        comparison.plot_coefficient("age")


def test_the_forest_draws_an_awkward_unit_per_a_round_amount():
    data = two_by_two().assign(x=lambda rows: 0.001 * rows.x)
    (ax,) = pr.Model("y ~ x", data).mle().plot().axes
    assert ax.get_yticklabels()[0].get_text() == "x, per 0.001"
    assert marked(ax, "o") == [pytest.approx(3)]


def test_calibration_of_a_rare_event_has_the_whole_range_and_wilsons_intervals():
    counts = [(6, 600), (24, 400)]
    (ax,) = pr.Model("y ~ x", two_by_two(*counts)).mle().evaluate().plot_calibration().axes
    assert all(low <= 0 and high >= 1 for low, high in (ax.get_xlim(), ax.get_ylim()))
    expected = [stats.binomtest(*each).proportion_ci(method="wilson") for each in counts]
    bars = [segment[:, 1] for segment in ax.collections[0].get_segments()]
    np.testing.assert_allclose(bars, expected, rtol=1e-6)


@pytest.mark.parametrize(("variable", "by"), [("shift", None), ("age", "smoker")])
def test_a_curve_moves_the_offset_with_the_variable_that_is_its_column(variable, by):
    column = by or variable
    fit = pr.Model(f"y ~ {variable} + {column}", simulated(), offset=column).mle()
    beta = fit.coefficients().set_index("term")["estimate"]
    x, p = fit.plot_probabilities(variable, by).axes[0].lines[-1].get_data()
    rest = beta["smoker"] + 1 if by else x
    np.testing.assert_allclose(p, special.expit(beta["Intercept"] + beta[variable] * x + rest))
