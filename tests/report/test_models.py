"""What users see of trials, ordered outcomes and sets."""

import math

import numpy as np
import pandas as pd
import pytest
from cases import design_case, simulated
from scipy import special

import probreg as pr

ORDER = ["Low", "Medium", "High"]


def words(result):
    return " ".join(str(result).split())


def housing(terms="Infl + Type + Cont", ordinal=ORDER):
    frame = design_case("housing_ordered")[0]
    return pr.Model(f"Sat ~ {terms}", frame, weights="Freq", ordinal=ordinal)


def infert(terms="spontaneous + induced", sets="stratum", **changes):
    return pr.Model(f"case ~ {terms}", design_case("infert")[0].assign(**changes), sets=sets)


def methods(fit, tmp_path):
    fit.report(tmp_path / "report.html")
    return (tmp_path / "report.html").read_text("utf-8").split("<h2>Methods</h2>")[1]


def test_an_ordinal_summary_has_the_order_and_the_cutpoints_of_r():
    fit = housing(ordinal=["Low", "Fair", "Medium", "High"]).mle()
    text = words(fit)
    assert "Low (n=567) < Medium (n=446) < High (n=668). Left out, with no rows: Fair" in text
    assert "An odds ratio above 1 means higher Sat" in text
    assert "Infl[T.Low] -1.29 0.127 0.28 (0.21, 0.35) <0.001" in text
    assert text.endswith(
        "Low | Medium -1.57 0.126 -1.82 -1.33 Medium | High -0.386 0.120 -0.621 -0.151"
    )
    assert "Intercept" not in text
    assert "| Low \\| Medium | -1.57 | 0.126 | -1.82 | -1.33 |" in fit.to_markdown()
    assert r"Low \textbar{} Medium & $-$1.57 & 0.126" in fit.to_latex()
    assert "Low | Medium</th><td>-1.57</td>" in fit.to_html()


def test_each_cut_has_its_own_heading_in_tables_and_plots():
    cells = pd.DataFrame({"z": [0, 0, 0, 1, 1, 1], "y": ORDER * 2, "n": [20, 10, 10, 10, 5, 25]})
    model = pr.Model("y ~ each_cut(z)", cells, weights="n", ordinal=ORDER)
    first, second = words(model.mle()).split("High vs Medium or lower")
    assert f"Medium or higher vs Low z {math.log(3):.2f}" in first
    assert second.startswith(f" z {math.log(5):.2f}")
    comparison = pr.compare(model.mle())
    (axes,) = comparison.plot_coefficient("z", "above Medium").axes
    x, height = axes.lines[0].get_data()
    assert x[height.argmax()] == pytest.approx(math.log(5), abs=0.02)
    assert axes.get_title() == "z (y: High vs Medium or lower)"
    with pytest.raises(pr.DataError, match=r"one of 'above Low' \(Medium or higher vs Low\)"):
        comparison.plot_coefficient("z")
    with pytest.raises(pr.DataError, match="cutpoints"):
        comparison.plot_coefficient("Intercept")


def test_a_forest_plot_stacks_headings_whose_terms_differ():
    (axes,) = housing("Infl + each_cut(Cont)").mle().plot().axes
    assert [label.get_text() for label in axes.get_yticklabels()] == [
        *["higher vs lower, at every cut", "Infl[T.Low]", "Infl[T.Medium]"],
        *["Medium or higher vs Low", "Cont[T.Low]", "High vs Medium or lower", "Cont[T.Low]"],
    ]


def test_three_ordinal_fits_stay_side_by_side_and_the_methods_name_the_model(tmp_path):
    comparison = housing().compare(seed=1)
    lines = str(comparison).splitlines()
    assert max(map(len, lines)) <= 80
    headers = [line.split() for line in lines if line.startswith(("Term", "Between"))]
    assert headers == [[label, "MLE", "MAP", "Posterior"] for label in ("Term", "Between")]
    assert "proportional-odds (cumulative logit) regression of Sat" in methods(comparison, tmp_path)


def test_a_softmax_of_an_ordered_column_points_to_ordinal():
    frame = simulated(classes=3)
    assert "ordinal=True" not in words(pr.Model("y ~ age", frame).mle())
    frame["y"] = pd.Categorical(frame.y, ordered=True)
    softmax, ordinal = (pr.Model("y ~ age", frame, ordinal=each).mle() for each in (False, True))
    assert "ordinal=True" in words(softmax)
    assert "ordinal=True" not in words(ordinal) + words(pr.compare(softmax, ordinal))


@pytest.mark.parametrize("names", [["ordinal", "partial", "softmax"], ["softmax", "ordinal"]])
def test_unlike_models_are_ranked_but_their_ratios_never_share_a_row(names):
    models = {
        "ordinal": housing(),
        "partial": housing("Infl + Type + each_cut(Cont)"),
        "softmax": housing(ordinal=False),
    }
    fits = {name: models[name].mle() for name in names}
    comparison = pr.compare(**fits)
    text = words(comparison)
    assert "AIC " + " ".join(f"{fit.aic:,.1f}" for fit in fits.values()) in text
    assert f"{min(fits, key=lambda name: fits[name].aic)} has the lowest AIC" in text
    assert "was fitted with" not in text
    rows = [line for line in str(comparison).splitlines() if line.startswith("Cont[T.Low]")]
    assert [row.count("(") for row in rows] == [1] * (5 if "partial" in fits else 3)
    for name, fit in fits.items():
        own = comparison.table[comparison.table.method == name].drop(columns="method")
        assert own.to_numpy().tolist() == fit.odds_ratios().to_numpy().tolist()


def test_an_ordinal_posterior_is_ranked_against_a_softmax_by_loo():
    frame = simulated(100, classes=3)
    models = {
        "ordinal": pr.Model("y ~ age", frame, ordinal=True),
        "softmax": pr.Model("y ~ age", frame),
    }
    fits = {name: model.posterior(seed=1) for name, model in models.items()}
    assert "has the highest LOO elpd" in words(pr.compare(**fits))


def test_other_orders_are_not_lined_up():
    with pytest.raises(pr.DataError, match="has the order 'Low', 'Medium', 'High' and"):
        pr.compare(housing().mle(), housing(ordinal=ORDER[::-1]).mle())


def test_an_infinite_cutpoint_is_named_with_its_own_sign():
    frame = pd.DataFrame({"y": [1, 2, 1, 2, 3, 3], "x": [0, 0, 0, 0, 1, 1]})
    with pytest.warns(pr.SeparationWarning, match="higher outcomes from lower ones") as caught:
        fit = pr.Model("y ~ x", frame, ordinal=True).mle()
    assert fit.cutpoints().estimate.tolist() == [pytest.approx(0, abs=1e-6), np.inf]
    assert "-inf" not in str(caught[0].message)


def test_trials_are_counted_and_line_up_with_a_row_for_each(tmp_path):
    counts = pd.DataFrame({"x": [0, 1], "y": [10, 20], "n": [40, 40]})
    cells = pd.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [30, 10, 20, 20]})
    fit = pr.Model("y ~ x", counts, trials="n").mle()
    assert "y out of n: 30 events of 80 trials, in 2 rows" in words(fit)
    assert "odds of an event in any one trial" in words(fit)
    assert "binomial logistic regression of y out of n" in methods(fit, tmp_path)
    one_vs_rest = pr.Model("y ~ x", counts, trials="n").one_vs_rest()
    assert "3.00 (1.16, 7.73)" in words(one_vs_rest)
    assert "0.33 (0.13, 0.86)" in words(one_vs_rest[0])
    both = pr.compare(fit, pr.Model("y ~ x", cells, weights="n").mle())
    assert "x 3.00 (1.16, 7.73) 3.00 (1.16, 7.73)" in words(both)


def test_sets_are_counted_with_the_reason_for_those_dropped(tmp_path):
    fit = infert(case=lambda rows: rows.case.where(rows.stratum > 2, 0)).mle()
    assert "81 used, from the column stratum; 2 dropped because case does not vary" in words(fit)
    assert "compares rows of the same set" in words(fit)
    assert "using 242 rows in 81 sets. Other sets (2) were left out" in methods(fit, tmp_path)


def test_the_null_model_of_sets_makes_every_row_as_likely():
    frame, answers = design_case("infert")
    sets = frame.groupby("stratum").case
    null = -np.log(special.comb(sets.size(), sets.sum())).sum()
    assert f"McFadden's R²: {1 - answers['loglik'] / null:.3f}" in words(infert().mle())


def test_a_predictor_constant_within_sets_is_said_to_be_so():
    with pytest.warns(pr.CollinearityWarning, match="'age' is constant within every set"):
        fit = infert("spontaneous + age + induced", age=lambda rows: 20 + rows.stratum / 7).mle()
    assert "7.29 (3.65, 14.5)" in words(fit)
    with pytest.warns(pr.CollinearityWarning, match="duplicated column"):
        infert("induced + twice", twice=lambda rows: 2 * rows.induced).mle()


def test_a_fit_with_a_prior_says_which_terms_the_sets_cannot_inform(tmp_path):
    infert("age + induced", age=lambda rows: 20 + rows.stratum / 7).map().save(tmp_path / "fit")
    assert "known only from the prior: 'age'." in words(pr.load(tmp_path / "fit"))
    assert "only from the prior" not in words(infert().map())


def test_conditional_likelihoods_are_ranked_only_within_the_same_sets():
    fit = infert().mle()
    for sets in (None, "pooled.stratum"):
        text = words(pr.compare(fit, infert("induced", sets).mle()))
        assert "not ranked" in text
        assert "lowest AIC" not in text
    relabelled = infert("induced", stratum=lambda rows: "set " + (99 - rows.stratum).astype(str))
    assert "mle has the lowest AIC" in words(pr.compare(fit, relabelled.mle()))


def doses():
    """Deaths rise so steeply with the dose that a model of sex alone is overdispersed."""
    deaths = [1, 5, 20, 35, 39, 2, 8, 24, 36, 39]
    frame = pd.DataFrame({"dead": deaths, "dose": [*range(5)] * 2, "sex": [*"fffffmmmmm"]})
    return pr.Model("dead ~ dose + sex", frame, trials=40).mle()


def test_plots_of_trials_do_not_speak_of_a_count_of_one():
    fit, event = doses(), "an event in a trial (dead)"
    assert event in " ".join(fit.plot_probabilities("dose").axes[0].get_ylabel().split())
    assert fit.plot_residuals().axes[0].get_title() == event


def test_a_footnote_names_the_crude_models_that_are_overdispersed():
    table = words(doses().paper_table(crude=True, labels={"sex": "Sex"}))
    assert "The crude intervals of Sex are too narrow" in table
    assert "robust=True" not in table


def test_the_footnote_of_weighted_sets_has_the_total_of_the_table():
    frame = pd.DataFrame({"y": [1, 0, 1, 0], "x": [1, 0, 0, 1], "pair": [1, 1, 2, 2]})
    fit = pr.Model("y ~ x", frame, sets="pair", weights=np.repeat([12, 4], 2)).mle()
    assert "4 rows in 2 sets (32 observations" in words(fit.paper_table())


def test_a_diagnosis_names_separation_once():
    with pytest.warns(pr.SeparationWarning):
        fit = pr.Model("y ~ x", pd.DataFrame({"y": [0, 0, 1, 1], "x": range(4)})).mle()
    assert words(fit.diagnose()).count("Separation:") == 1


def test_a_rare_category_has_few_events_only_for_slopes_of_its_own():
    counts = {"y": [1, 2, 3] * 2, "x": [0, 0, 0, 1, 1, 1], "n": [60, 40, 1, 40, 60, 2]}
    for term, verdict in (("x", "Passed"), ("each_cut(x)", "Warning")):
        fit = pr.Model(f"y ~ {term}", pd.DataFrame(counts), ordinal=True, weights="n").mle()
        found = fit.diagnose().table.set_index("check").loc["Few events"]
        assert found.verdict == verdict
    assert "number 3, for 1 slope" in found.finding
