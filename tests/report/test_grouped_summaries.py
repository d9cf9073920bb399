"""What summaries, comparisons, reports and plots say of a fit with groups."""

import functools
import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from cases import design_case
from grouped_cases import simulated
from scipy import integrate, special, stats

import probreg as pr

DATA = simulated(rows=300).assign(a=lambda d: "$unit_" + d.a.astype(str) + "$")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@functools.cache
def fitted(formula="y ~ x + (1 | a)", method="mle"):
    return getattr(pr.Model(formula, DATA), method)()


def said(printable):
    return " ".join(str(printable).split())


def numbers(printable, label):
    line = next(line for line in str(printable).splitlines() if line.startswith(label))
    return [float(each) for each in re.findall(r"-?\d+\.?\d*", line.removeprefix(label))]


def test_the_figures_follow_from_rs_sd():
    frame, answers = design_case("toenail")
    fit, sd = pr.Model(answers["formula"], frame).mle(), answers["quadrature"]["sds"][0]["sd"]
    gaps = np.abs(np.diff(np.random.default_rng(0).normal(0, sd, (2, 400_000)), axis=0))
    assert numbers(fit, "SD of Intercept")[0] == pytest.approx(sd, abs=0.01)
    assert numbers(fit, "SD of Intercept") == pytest.approx(fit.group_sds().iloc[0, 2:], abs=0.01)
    share = sd**2 / (sd**2 + stats.logistic.var())
    assert numbers(fit, "Intraclass correlation")[0] == round(share, 2)
    assert numbers(fit, "Median odds ratio")[0] == pytest.approx(np.exp(np.median(gaps)), rel=0.03)
    assert "294 by patient" in said(fit) and "McFadden" not in said(fit)


def test_several_factors_share_the_variance():
    frame, answers = design_case("verbagg")
    fit = pr.Model(answers["formula"], frame).mle()
    variances = {row["group"]: row["sd"] ** 2 for row in answers["laplace"]["sds"]}
    share = variances["id"] / (sum(variances.values()) + stats.logistic.var())
    assert numbers(fit, "Intraclass correlation") == [round(share, 2)]


@pytest.mark.parametrize("method", ["mle", "map"])
def test_every_form_has_the_groups(method):
    fit = fitted("y ~ x + (1 + x | a) + (1 | b)", method)
    for text in (said(fit), fit.to_markdown(), fit.to_latex(), fit.to_html()):
        for words in ("a (12 groups)", "SD of x", "Correlation of Intercept and x", "where x is 0"):
            assert words in text
        assert "within a group, while effects() averages over groups" in text
        assert "NaN" not in text and "unit" not in text
    assert max(map(len, str(fit).splitlines())) <= 80


def test_a_slope_alone_has_no_intraclass_correlation():
    text = said(fitted("y ~ x + (0 + x | a)"))
    assert "SD of x" in text and "ntraclass" not in text and "edian odds" not in text


def test_a_large_model_prints_without_refits_and_says_how_to_get_them(monkeypatch, tmp_path):
    monkeypatch.setattr("probreg.fits.grouped._MOST_WORK_TO_PRINT", 0)
    fit = pr.Model("y ~ x + (1 | a)", DATA).mle()
    assert len(numbers(fit, "SD of Intercept")) == 1 and "group_sds(level) finds" in said(fit)
    fit.save(tmp_path / "fit")
    loaded = pr.load(tmp_path / "fit")
    assert len(numbers(loaded, "SD of Intercept")) == 3
    assert len(numbers(loaded.summary(0.9), "SD of Intercept")) == 1


def test_groups_make_another_model_and_their_sds_count():
    plain, one, two = (fitted(f"y ~ x{each}") for each in ("", " + (1 | a)", " + (1 + x | a)"))
    comparison = pr.compare(plain=plain, one=one, two=two)
    expected = [2 * (k - fit.loglik) for k, fit in ((2, plain), (3, one), (5, two))]
    assert numbers(comparison, "AIC") == pytest.approx(expected, abs=0.051)
    assert "answer different questions" in said(comparison)
    assert "has the lowest AIC" in said(pr.compare(one, two))
    assert "different questions" not in said(pr.compare(one, two))


@pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
def test_three_fits_side_by_side_each_warn_of_few_groups():
    comparison = pr.Model("y ~ x + (1 | c)", DATA).compare(seed=1)
    expected = np.ravel([comparison[name].group_sds().iloc[0, 2:] for name in comparison])
    assert numbers(comparison, "SD of Intercept") == pytest.approx(expected, abs=0.005)
    assert max(map(len, str(comparison).splitlines())) <= 80
    for name in comparison:
        assert said(comparison[name]).count("only 3 groups") == 1


def test_one_model_by_two_rules_is_not_ranked():
    laplace = pr.Model("y ~ x + (1 | a)", DATA).mle(nodes=1)
    assert "AIC" not in said(pr.compare(fitted(), laplace))


@pytest.mark.filterwarnings("ignore:Laplace")
def test_a_lead_within_laplaces_error_is_not_ranked():
    frame, _ = design_case("toenail")
    exact = pr.Model("severe ~ time + (1 | patient)", frame).mle()
    laplace = pr.Model("severe ~ time + time:treatment + (1 | patient)", frame).mle(nodes=1)
    text = said(pr.compare(exact, laplace))
    assert "not ranked" in text and "lowest AIC" not in text


def test_a_report_draws_the_groups_only_if_asked(tmp_path):
    comparison, path = pr.compare(fitted(), fitted(method="map")), tmp_path / "report.html"
    comparison.report(path)
    text = path.read_text("utf-8")
    assert "Median odds ratio" in text and "random effects by a (12 groups)" in text
    assert "<h2>Group effects" not in text and "unit_" not in text
    comparison.report(path, group_effects=True)
    assert "<h2>Group effects" in path.read_text("utf-8")


def test_the_caterpillar_has_each_groups_interval_beside_its_name():
    fit = fitted("y ~ x + (1 + x | a)", "map")
    assert len(fit.plot_groups().axes) == 2
    figure = fit.plot_groups("a", "x", level=0.8)
    figure.canvas.draw()
    (ax,) = figure.axes
    table = fit.group_effects(0.8).query("term == 'x'").sort_values("estimate")
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert labels == [each.replace("$", r"\$") for each in table.level]
    bars = sorted((a[1], a[0], b[0]) for each in ax.collections for a, b in each.get_segments())
    np.testing.assert_allclose(np.array(bars)[:, 1:], table[["lower", "upper"]])
    with pytest.raises(pr.DataError, match="'a'"):
        fit.plot_groups("b")
    with pytest.raises(pr.DataError, match="no groups"):
        fitted("y ~ x").plot_groups()


def test_many_groups_are_drawn_by_rank():
    (ax,) = pr.Model("y ~ x + (1 | a)", simulated(1500, 150)).map().plot_groups().axes
    assert ax.get_ylabel() == "Rank among 150 groups" and len(ax.get_yticks()) < 15


def test_a_curve_is_averaged_over_the_population_and_says_so():
    fit = fitted()
    figure, (a, b), sd = (
        fit.plot_probabilities("x"),
        fit.coefficients().estimate,
        fit.group_sds().sd[0],
    )
    x, drawn = figure.axes[0].lines[0].get_xydata()[-1]
    expected = integrate.quad(
        lambda u: special.expit(a + b * x + sd * u) * stats.norm.pdf(u), -9, 9
    )
    assert drawn == pytest.approx(expected[0], abs=1e-5)
    assert "Averaged over the population of groups (a)" in said(figure.get_supxlabel())


def test_a_coefficients_profile_is_that_of_the_marginal_likelihood():
    fit = fitted()
    x, height = pr.compare(fit).plot_coefficient("x").axes[0].lines[0].get_xydata().T
    held = pr.Model("y ~ 1 + (1 | a)", DATA, offset=pd.Series(x[100] * DATA.x)).mle()
    assert height[100] == pytest.approx(np.exp(held.loglik - fit.loglik), abs=0.01)


def test_the_papers_footnote_has_rs_sd_under_the_groups_label():
    frame, answers = design_case("toenail")
    fit, sd = pr.Model(answers["formula"], frame).mle(), answers["quadrature"]["sds"][0]["sd"]
    words = said(fit.paper_table(labels={fit.group_sds().group[0]: "Person"}))
    assert "random effects by Person (294 groups)" in words
    shown = re.search(r"Variation by Person, with 95% intervals: SD of Intercept ([\d.]+)", words)
    assert float(shown[1]) == pytest.approx(sd, abs=0.01)
    assert f"intraclass correlation {sd**2 / (sd**2 + stats.logistic.var()):.2f} (" in words


def test_the_papers_footnote_says_where_the_intercepts_figures_apply():
    words = said(fitted("y ~ x + (1 + x | a)").paper_table())
    assert "SD of x" in words
    assert "with a group slope is 0 or at its reference" in words


def test_scores_say_whether_they_use_each_groups_own_effect():
    assert "learnt from that row too" in said(fitted().evaluate())
    assert "known group is predicted with that group's effect" in said(fitted().evaluate(DATA))
    averaged = said(fitted().evaluate(groups="average"))
    assert "Predictions average over groups" in averaged
    assert "own group" not in averaged
