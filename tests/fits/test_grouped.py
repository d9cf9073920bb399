"""The MLE and MAP with group terms, against R and against the ways that other tools go wrong."""

import functools
import pickle

import numpy as np
import pandas as pd
import pytest
from cases import design_case
from grouped_cases import simulated
from numpy.testing import assert_allclose
from scipy import special, stats

import probreg as pr

EXACT = ["cbpp", "toenail", "wine"]
DROP = stats.chi2.ppf(0.95, 1) / 2
quiet = pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")


@functools.cache
def reference(name):
    frame, answers = design_case(name)
    return pr.Model(answers["formula"], frame, **answers["options"]), answers


def frame(classes=2):
    return simulated(rows=400, levels=24, classes=classes)


def estimates(fit):
    return np.r_[fit.coefficients().estimate, fit.coefficients().std_error, fit.loglik]


@quiet
@pytest.mark.parametrize(
    ("name", "field", "nodes"),
    [(name, "laplace", 1) for name in [*EXACT, "contraception", "verbagg", "immunisation"]]
    + [(name, "quadrature", nodes) for name in EXACT for nodes in (None, "as in R")],
)
def test_every_field_of_rs_answers(name, field, nodes):
    model, answers = reference(name)
    expected = dict(answers[field])
    fit = model.mle(nodes=expected["nodes"] if nodes == "as in R" else nodes)
    assert fit.loglik == pytest.approx(expected.pop("loglik"), abs=0.002)
    assert list(fit.coefficients().term) == [each["term"] for each in expected["coefficients"]]
    for key in {"coefficients", "cutpoints"} & set(expected):
        ours, theirs = getattr(fit, key)(), pd.DataFrame(expected.pop(key))
        assert_allclose((ours.estimate - theirs.estimate) / theirs.std_error, 0, atol=0.01)
        assert_allclose(ours.std_error, theirs.std_error, rtol=0.01)
    sds = {(each["group"], each["term"]): each["sd"] for each in expected.pop("sds")}
    assert fit.group_sds().set_index(["group", "term"]).sd.to_dict() == pytest.approx(sds, rel=0.01)
    correlations = [expected.pop("correlation")] if "correlation" in expected else []
    assert_allclose(fit.group_correlations().correlation, correlations, rtol=0.01)
    assert set(expected) <= {"nodes"}


def test_laplace_says_so_where_it_is_poor():
    with pytest.warns(pr.ProbregWarning, match="Laplace's approximation is poor.*posterior"):
        reference("toenail")[0].mle(nodes=1)


def test_laplace_quadrature_and_no_groups_share_one_scale():
    (model, answers), rows = reference("cbpp"), design_case("cbpp")[0]
    plain = pr.Model("incidence ~ period", rows, trials="size").mle()
    fit = model.mle()
    assert fit.aic == pytest.approx(2 * 5 - 2 * answers["quadrature"]["loglik"], abs=0.004)
    assert model.mle(nodes=1).aic == pytest.approx(fit.aic, abs=0.1)
    gain = answers["quadrature"]["loglik"] - plain.loglik
    assert fit.test_terms().statistic.iloc[-1] == pytest.approx(2 * gain, abs=0.004)
    assert "overdispersed" in str(plain) and "overdispersed" not in str(fit)


def test_an_sd_of_zero_is_named_and_has_an_upper_limit():
    one = frame()[:20]
    rows = pd.concat([one.assign(a=group) for group in range(8)], ignore_index=True)
    model = pr.Model("y ~ x + (1 | a)", rows)
    with pytest.warns(pr.ProbregWarning, match=r"boundary, with an sd of 0.*map\(\)"):
        fit = model.mle()
    assert_allclose(estimates(fit), estimates(pr.Model("y ~ x", rows).mle()), rtol=1e-4)
    sd = fit.group_sds().iloc[0]
    assert sd.sd == sd.lower == 0 and 0.1 < sd.upper < 1
    assert list(fit.test_terms().iloc[-1][["statistic", "p_value"]]) == [0, 1]
    assert model.map().group_sds().sd[0] > 0.05


def test_a_correlation_of_one_is_named():
    # Every group has the same rows where w is 0, and they differ only where it is 1.
    events = np.column_stack([10 + np.arange(8) % 8 // 4 * 2, 6 + np.arange(8) // 4 * 10])
    rows = pd.DataFrame({"y": events.ravel(), "w": [0, 1] * 8, "g": np.arange(16) // 2, "n": 22})
    with pytest.warns(pr.ProbregWarning, match=r"perfectly correlated.*map\(\)"):
        fit = pr.Model("y ~ w + (1 + w | g)", rows, trials="n").mle()
    assert fit.group_correlations().correlation[0] == pytest.approx(1)
    assert np.isfinite(fit.loglik)


@quiet
@pytest.mark.parametrize(
    ("groups", "nodes", "comparisons"),
    [
        ("(1 | a)", None, {"(1 | a)": (1, "(1 | a)", "1")}),
        (
            "(1 + x | a)",
            None,
            {"(1 | a)": (1, "(1 | a)", "1"), "(x | a)": (2, "(1 + x | a)", "(1 | a)")},
        ),
        (
            "(1 + x || a)",
            1,
            {"(1 | a)": (1, "(1 | a)", "1"), "(x | a)": (1, "(1 + x || a)", "(1 | a)")},
        ),
        (
            "(1 + C(c) | a)",
            1,
            {"(1 | a)": (1, "(1 | a)", "1"), "(C(c) | a)": (5, "(1 + C(c) | a)", "(1 | a)")},
        ),
        (
            "(1 | a) + (1 | b)",
            1,
            {
                "(1 | a)": (1, "(1 | a) + (1 | b)", "(1 | b)"),
                "(1 | b)": (1, "(1 | a) + (1 | b)", "(1 | a)"),
            },
        ),
        (
            "(1 | a) + (1 | outer)",
            None,
            {
                "(1 | a)": (1, "(1 | a) + (1 | outer)", "(1 | outer)"),
                "(1 | outer)": (1, "(1 | a) + (1 | outer)", "(1 | a)"),
            },
        ),
    ],
)
def test_a_group_sd_is_tested_against_a_mixture_of_chi_squares(groups, nodes, comparisons):
    @functools.cache
    def fit(terms):
        return pr.Model(f"y ~ {terms}", frame()).mle(nodes=nodes if "|" in terms else None)

    table = fit(f"x + {groups}").test_terms().set_index("term")
    assert list(table.index) == ["x", *comparisons]
    statistic = 2 * (fit(f"x + {groups}").loglik - fit(groups).loglik)
    assert table.p_value["x"] == pytest.approx(stats.chi2.sf(statistic, 1), rel=2e-3)
    for term, (df, larger, smaller) in comparisons.items():
        statistic = 2 * (fit(f"x + {larger}").loglik - fit(f"x + {smaller}").loglik)
        tails = stats.chi2.sf(statistic, df) + (df > 1 and stats.chi2.sf(statistic, df - 1))
        assert table.df[term] == df and f"mixture of chi-square {df - 1} and" in table.test[term]
        assert table.statistic[term] == pytest.approx(statistic, abs=1e-3)
        assert table.p_value[term] == pytest.approx(tails / 2 if statistic > 1e-4 else 1, rel=5e-3)


@quiet
def test_large_units_and_a_distant_origin_give_the_clean_answer_rescaled():
    clean = pr.Model("y ~ x + (1 + x | a)", frame()).mle()
    fit = pr.Model("y ~ x + (1 + x | a)", frame().assign(x=lambda f: 1e6 * (f.x + 2000))).mle()
    assert fit.loglik == pytest.approx(clean.loglik, abs=1e-4)
    for table, columns in [("coefficients", "std_error"), ("group_sds", ["sd", "lower", "upper"])]:
        ours, expected = (getattr(each, table)()[columns].iloc[1] for each in (fit, clean))
        assert_allclose(1e6 * np.array(ours), expected, rtol=2e-3)


def test_too_few_groups_are_named_and_one_for_each_row_is_refused():
    with pytest.warns(pr.ProbregWarning, match="'top' has only 2 groups"):
        pr.Model("y ~ x + (1 | top)", frame()).map()
    with pytest.raises(pr.DataError, match="'row' has a group for every row"):
        pr.Model("y ~ x + (1 | row)", frame().assign(row=np.arange(400)))


@pytest.mark.parametrize("option", [{"sampling_weights": "count"}, {"sets": "b"}])
def test_what_cannot_go_with_groups_is_refused_by_name(option):
    with pytest.raises(pr.DataError, match=f"Group terms.*{next(iter(option))}="):
        pr.Model("y ~ x + (1 | a)", frame(), **option)


def test_a_treatment_of_whole_groups_has_the_error_of_so_many_groups():
    """With huge counts each group's logit is known, and the model is a Normal regression."""
    logits, treated = np.random.default_rng(0).normal(0, 0.8, 20), np.arange(20) % 2
    events = np.round(1e6 * special.expit(logits))
    rows = pd.DataFrame({"y": events, "n": 10**6, "treated": treated, "g": np.arange(20)})
    fit = pr.Model("y ~ treated + (1 | g)", rows, trials="n").mle()
    sd = np.sqrt((logits[::2].var() + logits[1::2].var()) / 2)
    assert fit.coefficients().std_error[1] == pytest.approx(sd * np.sqrt(0.2), rel=2e-3)


@quiet
@pytest.mark.parametrize(("classes", "ordinal", "sign"), [(2, False, -1), (3, True, 1)])
def test_a_separated_term_is_named_and_has_a_profile_limit(classes, ordinal, sign):
    rows = frame(classes)
    rows["rare"] = 1 * ((rows.y == (classes - 1) * (sign > 0)) & (rows.index < 20))
    with pytest.warns(pr.SeparationWarning, match=r"rare.*Use map\(\)"):
        fit = pr.Model("y ~ x + rare + (1 | a)", rows, ordinal=ordinal).mle()
    row = fit.coefficients(interval="profile").set_index("term").loc["rare"]
    limit, endless = [row.lower, row.upper][::sign]
    assert row.estimate == endless == sign * np.inf
    held = pr.Model("y ~ x + (1 | a)", rows, ordinal=ordinal, offset=limit * rows.rare).mle()
    assert fit.loglik - held.loglik == pytest.approx(DROP, abs=2e-3)


@pytest.mark.parametrize("groups", ["known", "average"])
@pytest.mark.parametrize("x", [-400.0, -8000.0])
def test_the_log_loss_of_a_tiny_probability_has_the_groups_in_it(groups, x):
    """So far out, p is exp(logit), whose mean over the groups is that of a log-Normal."""
    fit = pr.Model("y ~ x + (1 | a)", frame()).mle()
    known = fit.group_effects().set_index("level").estimate[3]
    added = known if groups == "known" else fit.group_sds().sd[0] ** 2 / 2
    scores = fit.evaluate(pd.DataFrame({"x": [x], "a": 3, "y": 1}), groups=groups)
    assert -scores.log_loss == pytest.approx(fit.coefficients().estimate @ [1, x] + added, abs=1e-3)


def test_the_test_of_proportional_odds_keeps_the_groups():
    shared, free = (
        pr.Model(f"y ~ x + {w} + (1 | a)", frame(4), ordinal=True) for w in ("w", "each_cut(w)")
    )
    statistic = 2 * (free.mle().loglik - shared.mle().loglik)
    for model in (shared, free):
        row = model.mle().test_proportional_odds().set_index("term").loc["w"]
        assert_allclose([row.df, row.statistic], [2, statistic], atol=1e-3)
    assert_allclose(
        free.map().coefficients().estimate, free.mle().coefficients().estimate, atol=0.05
    )
    assert_allclose(free.mle().predict_proba(groups="average").sum(axis=1), 1)


def test_curves_that_cross_are_named_by_the_mle_and_refused_by_the_map():
    rows = frame(3)
    rows = rows[(rows.y != 1) | (rows.x < -0.5)]
    model = pr.Model("y ~ each_cut(x) + (1 | a)", rows, ordinal=True)
    with pytest.warns(pr.ProbregWarning, match="cross"):
        model.mle()
    with pytest.raises(pr.DataError, match="cross.*each_cut"):
        model.map()


@pytest.mark.parametrize(
    ("terms", "partitions", "method", "options"),
    [
        ("(1 | a)", 1, "mle", {"weights": "count"}),
        ("(1 + x | a)", 5, "map", {"offset": "shift"}),
        ("rare + (1 | a)", 3, "mle", {"ordinal": True}),
    ],
)
@quiet
def test_dask_gives_the_answer_of_pandas(terms, partitions, method, options, monkeypatch):
    dd = pytest.importorskip("dask.dataframe")
    monkeypatch.setattr("probreg.likelihood.grouped.shuffle._ROWS_IN_A_PART", 100)
    rows = frame(3 if "ordinal" in options else 2)
    # One partition of five has no complete row.
    rows = rows.assign(x=rows.x.mask(rows.index // 80 == 2), rare=(rows.y == 0) & (rows.index < 20))
    ours, expected = (
        getattr(pr.Model(f"y ~ x + {terms}", data, **options), method)()
        for data in (dd.from_pandas(rows, npartitions=partitions), rows)
    )
    ours = pickle.loads(pickle.dumps(ours))
    assert_allclose(estimates(ours), estimates(expected), rtol=1e-4)
    pd.testing.assert_frame_equal(ours.group_effects(), expected.group_effects(), atol=1e-4)
    assert_allclose(ours.predict_proba().compute(), expected.predict_proba(), atol=1e-4)


def test_dask_refuses_a_second_factor():
    rows = pytest.importorskip("dask.dataframe").from_pandas(frame(), npartitions=2)
    with pytest.raises(pr.DataError, match="more than one grouping factor.*compute"):
        pr.Model("y ~ x + (1 | a) + (1 | b)", rows).mle()
