"""Survey designs: against R's survey package, plain loops of refits, and closed forms."""

import zipfile

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from cases import beside, design_case
from numpy.testing import assert_allclose
from scipy import special, stats

import probreg as pr
from probreg.cli import main

FORMULA = "y ~ x + g"
DESIGN = {"weights": "w", "strata": "stratum", "psu": "psu"}


def sample(strata=6, psus=3, rows=30, seed=0):
    """PSUs are numbered afresh in each stratum, and differ in x and in their outcomes."""
    rng, count = np.random.default_rng(seed), strata * psus
    unit = np.arange(count).repeat(rows)
    x = rng.normal(size=count)[unit] + rng.normal(size=len(unit))
    g = rng.choice(["a", "b", "c"], len(unit))
    latent = 0.6 * x + 0.5 * (g == "b") + rng.normal(0, 0.5, count)[unit]
    latent += rng.logistic(size=len(unit))
    frame = pd.DataFrame({"x": x, "g": g, "y": 1 * (latent > 0)})
    return frame.assign(
        grade=np.digitize(latent, [-1, 1]),
        w=rng.uniform(50, 400, len(unit)),
        stratum=[f"region{h}" for h in unit // psus],
        psu=[f"town{i}" for i in unit % psus],
        inside=rng.random(len(unit)) < 0.7,
    )


def jackknifed(frame):
    """The frame with a column of weights for each PSU left out, and the keywords of its Survey."""
    columns, scale = {}, []
    for (stratum, _), rows in frame.groupby(["stratum", "psu"]):
        beside_it = frame.stratum == stratum
        n = frame.psu[beside_it].nunique()
        weights = frame.w * np.where(beside_it, n / (n - 1), 1)
        columns[f"r{len(scale)}"] = weights.mask(frame.index.isin(rows.index), 0)
        scale.append((n - 1) / n)
    design = {"weights": "w", "replicates": list(columns), "scale": scale}
    return pd.concat([frame, pd.DataFrame(columns)], axis=1), design


def fit(frame, formula=FORMULA, design=DESIGN, ordinal=False, **changes):
    return pr.Model(formula, frame, ordinal=ordinal, survey=pr.Survey(**design | changes)).mle()


def errors(fitted):
    return fitted.coefficients().std_error.to_numpy()


def by_hand(frame, weights):
    """The design matrix, and statsmodels' weighted coefficients."""
    x = np.column_stack([np.ones(len(frame)), frame.x, frame.g == "b", frame.g == "c"])
    model = sm.GLM(frame.y.to_numpy(), x, sm.families.Binomial(), var_weights=np.asarray(weights))
    return x, model.fit(tol=1e-13).params


def psu_influences(frame):
    x, beta = by_hand(frame, frame.w)
    p, w = special.expit(x @ beta), frame.w.to_numpy()
    scores = x * (w * (frame.y.to_numpy() - p))[:, None]
    influences = scores @ np.linalg.inv(x.T @ (x * (w * p * (1 - p))[:, None]))
    return pd.DataFrame(influences, frame.index).groupby([frame.stratum, frame.psu]).sum()


@pytest.mark.parametrize(("name", "domain"), [("nhanes", 0), ("nhanes", 1), ("schools", 0)])
def test_r_is_reproduced(name, domain):
    frame, answers = design_case(name)
    design = answers["options"]["survey"] | ({"domain": "domain"} if domain else {})
    fitted, answers = (
        fit(frame, answers["formula"], design),
        answers.get(domain and "domain", answers),
    )
    table, df = beside(fitted.coefficients(), answers["coefficients"]), answers["design_df"]
    assert_allclose(table.estimate, table.estimate_r, rtol=1e-5)
    assert_allclose(table.std_error, table.std_error_r, rtol=1e-5)
    half = stats.t.ppf(0.975, df) * table.std_error_r
    assert_allclose(table.upper - table.estimate, half, rtol=1e-5)
    last, test = table.iloc[-1], fitted.test_terms().iloc[-1]
    assert_allclose(test.p_value, 2 * stats.t.sf(abs(last.estimate_r / last.std_error_r), df), 1e-4)


def test_a_term_test_is_wald_over_q_on_the_designs_df():
    frame = sample()
    totals, beta = psu_influences(frame), by_hand(frame, frame.w)[1][2:]
    centred = (totals - totals.groupby(level=0).transform("mean")).to_numpy()[:, 2:]
    ratio = beta @ np.linalg.solve(1.5 * centred.T @ centred, beta) / 2
    for test in (fit(frame).test_terms().iloc[-1], fit(frame).test("g").iloc[0]):
        assert_allclose([test.statistic, test.p_value], [ratio, stats.f.sf(ratio, 2, 12)], 1e-5)


def test_psus_outside_the_domain_or_with_missing_values_stay_in_the_design():
    frame = sample()
    gone = (frame.psu == "town0") & (frame.stratum < "region3")
    totals = psu_influences(frame[~gone]).reindex(psu_influences(frame).index, fill_value=0)
    expected = np.sqrt(1.5 * ((totals - totals.groupby(level=0).transform("mean")) ** 2).sum())
    missing = frame.assign(x=frame.x.mask(gone), inside=~gone)
    in_domain, complete = fit(missing, domain="inside"), fit(missing)
    for each in (in_domain, complete, fit(frame.assign(w=frame.w * ~gone))):
        assert_allclose(errors(each), expected, rtol=1e-6)
        assert "t on 9 df" in " ".join(str(each).split())
    assert (in_domain.n_dropped, complete.n_dropped) == (0, gone.sum())


def test_a_stratum_with_one_psu_is_named_or_follows_the_rule():
    frame = sample().query("stratum != 'region0' or psu == 'town0'")
    with pytest.raises(pr.DataError, match=r"'region0' has a single PSU.*single_psu="):
        fit(frame)
    totals = psu_influences(frame)
    others = 1.5 * ((totals - totals.groupby(level=0).transform("mean")) ** 2).sum()
    rules = {"certainty": others, "average": others * 6 / 5, "adjust": others + totals.iloc[0] ** 2}
    for rule, variance in rules.items():
        assert_allclose(errors(fit(frame, single_psu=rule)) ** 2, variance, rtol=1e-6)
    # A stratum that was taken whole needs no rule.
    whole = frame.assign(size=np.where(frame.stratum == "region0", 1, 12))
    assert_allclose(errors(fit(whole, fpc="size")) ** 2, others * 0.75, rtol=1e-6)


@pytest.mark.parametrize("shape", [(6, 3, 30), (1, 4, 20)], ids=["large", "small"])
def test_replicates_equal_a_loop_of_refits(shape):
    frame, design = jackknifed(sample(*shape))

    def answers(weights):
        x, beta = by_hand(frame, weights)
        p, at_a = special.expit(x @ beta), beta[0] + beta[1] * frame.x
        rows = [
            p * (1 - p) * beta[1],
            *(special.expit(at_a + b) - special.expit(at_a) for b in beta[2:]),
        ]
        return np.append(beta, np.average(rows, axis=1, weights=weights))

    full, fitted = answers(frame.w), fit(frame, design=design)
    deviations = np.array([answers(frame[name]) - full for name in design["replicates"]])
    table = pd.concat([fitted.coefficients(), fitted.effects()])
    assert_allclose(table.estimate, full, rtol=1e-6)
    assert_allclose(table.std_error, np.sqrt(design["scale"] @ deviations**2), rtol=1e-5)
    assert f"t on {shape[0] * (shape[1] - 1)} df" in " ".join(str(fitted).split())


@pytest.mark.parametrize(("outcome", "ordinal"), [("y", False), ("grade", False), ("grade", True)])
def test_linearised_errors_agree_with_the_jackknife(outcome, ordinal):
    frame, design = jackknifed(sample(30, 3, 40))
    frame["half"] = np.arange(len(frame)) % 2
    both = [fit(frame, f"{outcome} ~ x + g", d, ordinal, domain="inside") for d in (DESIGN, design)]
    assert_allclose(*map(errors, both), rtol=0.03)
    assert_allclose(*(each.effects(by="half").std_error for each in both), rtol=0.03)
    assert_allclose(*(each.risks("g").eval("upper - lower") for each in both), rtol=0.03)
    plain = pr.Model(
        f"{outcome} ~ x + g", frame[frame.inside], ordinal=ordinal, sampling_weights="w"
    )
    assert_allclose(both[0].risks("g").probability, plain.mle().risks("g").probability, rtol=1e-7)


def test_a_risks_error_is_that_of_its_derivatives_by_each_psus_weight():
    frame = sample(3, 3, 30)

    def log_odds(weights):
        beta = by_hand(frame, weights)[1]
        return special.logit(
            np.average(special.expit(beta[0] + beta[1] * frame.x), weights=weights)
        )

    rates = [
        (log_odds(frame.w * (1 + step)) - log_odds(frame.w * (1 - step))) / 2e-4
        for step in 1e-4 * (np.arange(9)[:, None] == np.arange(9).repeat(30))
    ]
    error = np.sqrt(3 * np.reshape(rates, (3, 3)).var(axis=1, ddof=1).sum())
    upper = special.expit(log_odds(frame.w) + stats.t.ppf(0.975, 6) * error)
    assert_allclose(fit(frame).risks("g").upper[0], upper, rtol=1e-6)


def test_rows_as_psus_and_trials_equal_named_psus():
    frame = sample().assign(row=lambda rows: rows.index, n=3)
    assert_allclose(*(fit(frame, psu=p).effects().std_error for p in (None, "row")), rtol=1e-7)
    frame, replicates = jackknifed(frame)
    long = pd.concat([frame.assign(y=1 * (frame.grade > k)) for k in range(3)], ignore_index=True)
    for design in (DESIGN, DESIGN | {"psu": None}, replicates):
        trials = pr.Model("grade ~ x + g", frame, trials="n", survey=pr.Survey(**design)).mle()
        rows = fit(long, design=design | ({"psu": "row"} if design.get("psu", 1) is None else {}))
        assert_allclose(trials.effects().std_error, rows.effects().std_error, rtol=1e-5)


@pytest.mark.parametrize("kind", ["psus", "rows", "replicates"])
def test_dask_equals_memory(kind):
    frame, replicates = jackknifed(sample(3).sample(frac=1, random_state=0, ignore_index=True))
    design = {"psus": DESIGN, "rows": DESIGN | {"psu": None}, "replicates": replicates}[kind]
    frame.loc[:99, "inside"] = False
    both = [fit(f, design=design, domain="inside") for f in (frame, dd.from_pandas(frame, 3))]
    assert_allclose(*(each.coefficients().upper for each in both), rtol=1e-5)
    assert_allclose(*(each.risks("g").upper for each in both), rtol=1e-5)


@pytest.mark.parametrize("replicated", [False, True])
def test_arrays_equal_columns_and_are_asked_for_on_loading(replicated, tmp_path):
    frame, replicates = jackknifed(sample())
    design = (replicates if replicated else DESIGN) | {"domain": "inside"}
    arrays = {k: v if k == "scale" else frame[v].to_numpy() for k, v in design.items()}
    x, y, survey = frame[["x"]].to_numpy(), frame.y.to_numpy(), pr.Survey(**arrays)
    fitted = pr.Model.from_arrays(x, y, survey=survey).mle()
    assert_allclose(errors(fitted), errors(fit(frame, "y ~ x", design)), rtol=1e-7)
    fitted.save(path := tmp_path / "fit")
    with pytest.raises(pr.DataError, match="needs survey="):
        pr.load(path, x, y=y)
    assert_allclose(pr.load(path, x, y=y, survey=survey).effects().upper, fitted.effects().upper)


@pytest.mark.parametrize("replicated", [False, True])
def test_files_and_reports_describe_the_design_without_its_labels(replicated, tmp_path):
    frame, replicates = jackknifed(sample())
    fitted = fit(frame, design=replicates if replicated else DESIGN, domain="inside")
    fitted.save(path := tmp_path / "fit")
    fitted.report(tmp_path / "report.html", crude=True)
    with zipfile.ZipFile(path) as saved:
        inside = b"".join(map(saved.read, saved.namelist())).decode("latin-1")
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert not any(label in inside + report for label in ("region0", "town0"))
    assert ("18 replicate weights" if replicated else "18 PSUs in 6 strata") in report
    assert str(pr.load(path)) == str(fitted)
    assert_allclose(pr.load(path, frame).risks("g").upper, fitted.risks("g").upper, rtol=1e-6)
    with pytest.raises(pr.DataError, match="not the rows"):
        pr.load(path, frame.assign(psu=frame.psu.to_numpy()[::-1], r0=frame.r1))


def test_crude_odds_ratios_use_the_design():
    frame = sample()
    table = fit(frame, domain="inside").paper_table(crude=True).frame
    alone = fit(frame, "y ~ x", domain="inside").odds_ratios().set_index("term")
    assert_allclose(table.crude_upper.iloc[0], alone.upper["x"])


def test_cross_validation_holds_out_whole_psus():
    frame, replicates = jackknifed(sample())
    scores = fit(frame).cross_validate(18, seed=0)
    plain = pr.Model(FORMULA, frame, sampling_weights="w").mle()
    expected = plain.cross_validate(18, by=frame.stratum + frame.psu, seed=0)
    assert_allclose(scores.log_loss, expected.log_loss)
    with pytest.raises(pr.DataError, match=r"PSUs.*by="):
        fit(frame, design=replicates).cross_validate()


def test_the_residual_plot_claims_no_range():
    figure = fit(sample()).plot_residuals()
    assert not any(len(path) for each in figure.axes[0].collections for path in each.get_paths())


def test_more_terms_than_degrees_of_freedom():
    frame = sample(3, 2, 100).assign(k=lambda rows: list("uvwxyz") * 100)
    fitted = fit(frame, "y ~ x + k")
    assert fitted.coefficients().upper.notna().all()
    with pytest.warns(pr.ProbregWarning, match="no Wald test of 'k'"):
        assert fitted.test_terms().p_value.isna().tolist() == [False, True]
    with pytest.raises(pr.DataError, match="3 degrees of freedom"):
        fitted.test("k")


def test_a_level_within_one_psu_has_no_error():
    frame, replicates = jackknifed(sample())
    frame.loc[:11, "g"] = "d"
    with pytest.warns(pr.ProbregWarning, match=r"g\[T.d\].*single"):
        assert np.isnan(errors(fit(frame))).tolist() == [False] * 4 + [True]
    with pytest.raises(pr.DataError, match=r"'r0', where the rows that determine"):
        fit(frame, design=replicates)
    frame.loc[frame.index[frame.y == 0][-5:], "g"] = "d"
    frame.loc[:11, "y"] = 1
    with pytest.raises(pr.DataError, match=r"'r0', where the classes are separated"):
        fit(frame, design=replicates)


@pytest.mark.parametrize("replicated", [False, True])
def test_separation_leaves_the_other_errors_as_in_the_domain_without_it(replicated):
    frame, replicates = jackknifed(sample())
    frame, design = frame.assign(y=frame.y * (frame.g != "c")), replicates if replicated else DESIGN
    with pytest.warns(pr.SeparationWarning):
        fitted = fit(frame, design=design)
    rest = fit(frame.assign(inside=frame.g != "c"), design=design, domain="inside")
    assert_allclose(errors(fitted)[:3], errors(rest), rtol=1e-5)
    assert fitted.effects("x").std_error[0] > 0


REFUSED = {
    "A prior.*survey=": [lambda m: m.map(), lambda m: m.posterior(), lambda m: m.compare()],
    "Firth.*survey=": [lambda m: m.firth()],
    "survey=.*robust=": [lambda m: m.mle(robust=True)],
    "survey=.*cluster=": [lambda m: m.mle(cluster="psu")],
    "IC needs.*survey": [lambda m: m.mle().aic, lambda m: m.mle().bic],
    "Profile.*design-based": [lambda m: m.mle().coefficients(interval="profile")],
    "goodness_of_fit.*survey=": [lambda m: m.mle().goodness_of_fit()],
    "validate.*survey=": [lambda m: m.validate()],
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_has_no_meaning_is_refused(cause):
    for call in REFUSED[cause]:
        with pytest.raises(pr.DataError, match=cause):
            call(pr.Model(FORMULA, sample(), survey=pr.Survey(**DESIGN)))


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("y ~ x + (1 | stratum)", {}, "Group terms.*survey="),
        (FORMULA, {"sets": "stratum"}, "sets=.*survey="),
        (FORMULA, {"weights": "w"}, "Leave weights= out"),
        (FORMULA, {"survey": DESIGN}, "must be a probreg.Survey"),
        (FORMULA, {"survey": None, "weights": "w"}, "pass survey="),
    ],
)
def test_models_that_cannot_take_a_survey(formula, options, cause):
    with pytest.raises(pr.DataError, match=cause):
        pr.Model(formula, sample(), **{"survey": pr.Survey(**DESIGN)} | options)


REPLICATED = {"strata": None, "psu": None, "replicates": ["r0", "r1"], "scale": 0.5}


@pytest.mark.parametrize(
    ("design", "columns", "cause"),
    [
        ({"domain": "grade"}, {}, "must be true or false"),
        ({"domain": "inside"}, {"inside": False}, "outside the domain"),
        ({"domain": "inside"}, {"inside": lambda f: f.psu == "town0"}, "no degrees of freedom"),
        ({}, {"psu": lambda f: f.psu.mask(f.index == 7)}, "'psu' is missing in row 7"),
        ({"psu": "stratum"}, {}, "No stratum has two PSUs"),
        ({"fpc": "w"}, {}, "varies within"),
        ({"fpc": "f"}, {"f": 0.1}, "sampling fraction"),
        ({"fpc": "f"}, {"f": 3}, "every PSU of the population"),
        ({"single_psu": "drop"}, {}, "single_psu"),
        ({"df": 0}, {}, "df must be"),
        ({"scale": 1}, {}, "scale= is for replicates="),
        (REPLICATED | {"scale": None}, {}, "need scale="),
        (REPLICATED | {"scale": [1, 1, 1]}, {}, "each of the 2"),
        (REPLICATED | {"psu": "psu"}, {}, "psu= would go unused"),
        (REPLICATED | {"replicates": "r0"}, {}, "two or more"),
        (REPLICATED, {"r1": lambda f: f.r1.mask(f.index == 7)}, "'r1' is missing.* row 7"),
        (REPLICATED, {"r0": lambda f: f.index % 2, "r1": lambda f: 1 - f.r0}, "multipliers"),
    ],
)
def test_a_bad_design_is_named(design, columns, cause):
    with pytest.raises(pr.DataError, match=cause):
        fit(jackknifed(sample())[0].assign(**columns), **design)


def test_the_command_line_takes_the_design(tmp_path, capsys):
    frame, replicates = jackknifed(sample(1, 8))
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    command = ["compare", str(path), FORMULA, "--format", "csv", "--survey-weights", "w"]
    for design, options in [
        (DESIGN, ["--strata", "stratum", "--psu", "psu"]),
        (replicates, ["--replicates", *replicates["replicates"], "--scale", "0.875"]),
    ]:
        assert main([*command, *options, "--domain", "inside"]) == 0
        upper = fit(frame, design=design, domain="inside").odds_ratios().upper.iloc[-1]
        assert f"{upper:.12f}"[:8] in capsys.readouterr().out
    assert main([*command, "--prior-sd", "1"]) == 1
    assert "--survey-weights is not" in capsys.readouterr().err
