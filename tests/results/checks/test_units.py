"""LOO, simulations and scores of trials, sets and ordered outcomes."""

import itertools

import arviz_stats
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from cases import design_case, simulated
from scipy import special, stats

import probreg as pr

INFERT = "case ~ spontaneous + induced"
GRID = np.linspace(-12, 12, 4001)


def slopes(fit):
    return fit.idata.posterior["beta"].to_numpy().reshape(-1, len(fit.terms))


def log_prob_of_set(logits, y):
    """By listing every choice of cases. `logits` is (..., rows)."""
    subsets = itertools.combinations(range(len(y)), y.sum())
    return logits @ y - special.logsumexp(
        [logits[..., list(s)].sum(axis=-1) for s in subsets], axis=0
    )


def exact_loo(log_lik, log_prior):
    """From (units, points of a grid)."""
    whole = log_prior + log_lik.sum(axis=0)
    with np.errstate(invalid="ignore"):
        without = np.nan_to_num(whole - log_lik, nan=-np.inf)
    return special.logsumexp(whole) - special.logsumexp(without, axis=1)


@pytest.fixture(scope="module")
def menarche():
    frame = design_case("menarche")[0]
    return frame, pr.Model("Menarche ~ Age", frame, trials="Total").posterior(seed=1)


@pytest.fixture(scope="module")
def infert():
    frame = design_case("infert_pooled")[0].sample(frac=1, random_state=0)
    return frame, pr.Model(INFERT, frame, sets="stratum").posterior(seed=1, draws=500)


def test_a_row_of_trials_is_one_binomial_observation(menarche):
    frame, fit = menarche
    idata = fit.to_arviz(seed=0)
    p = special.expit(slopes(fit) @ [np.ones(25), frame.Age])
    expected = stats.binom.logpmf(frame.Menarche, frame.Total, p)
    assert idata.log_likelihood["y"].to_numpy().reshape(-1, 25) == pytest.approx(expected, abs=1e-8)
    assert idata.observed_data["y"].to_numpy().tolist() == frame.Menarche.tolist()
    counts, n = idata.posterior_predictive["y"].to_numpy().reshape(-1, 25), frame.Total.to_numpy()
    residuals = (counts - n * p).sum(axis=1) / np.sqrt((n * p * (1 - p)).sum(axis=1))
    assert abs(residuals.mean()) < 0.06 and residuals.std() == pytest.approx(1, abs=0.05)
    ours, theirs = fit.loo(), arviz_stats.loo(idata, pointwise=True)
    assert ours.n_data_points == 25
    assert ours.elpd_i.to_numpy() == pytest.approx(theirs.elpd_i.to_numpy(), abs=0.01)


@pytest.mark.parametrize("partitions", [None, 2])
def test_a_row_that_holds_most_trials_is_refitted(partitions):
    frame = pd.DataFrame({"y": [700, 3, 0, 5], "n": [1000, 10, 4, 5], "copies": [1, 2, 1, 1]})
    data = dd.from_pandas(frame, partitions) if partitions else frame
    model = pr.Model("y ~ 1", data, trials="n", weights="copies")
    loo = model.posterior({"Intercept": pr.Normal(0, 2)}, seed=1).loo()
    y, n = frame.loc[frame.index.repeat(frame.copies), ["y", "n"]].to_numpy().T[..., None]
    exact = exact_loo(stats.binom.logpmf(y, n, special.expit(GRID)), stats.norm.logpdf(GRID, 0, 2))
    assert (loo.n_data_points, loo.warning) == (5, False)
    assert loo.elpd == pytest.approx(exact.sum(), abs=0.15)
    if not partitions:
        assert loo.pareto_k.refitted.to_numpy().tolist() == [True, False, False, False, False]


def test_a_set_is_one_observation(infert):
    frame, fit = infert
    idata = fit.to_arviz(seed=0)
    log_lik, simulated_cases = idata.log_likelihood["y"], idata.posterior_predictive["y"]
    for label, values in zip(
        log_lik.row.to_numpy(), log_lik.to_numpy().reshape(-1, 63).T, strict=True
    ):
        rows = frame[frame.stratum == label]
        logits = slopes(fit) @ rows[["spontaneous", "induced"]].to_numpy().T
        assert values == pytest.approx(log_prob_of_set(logits, rows.case.to_numpy()))
        cases = simulated_cases.to_numpy()[..., simulated_cases["set"] == label].sum(axis=-1)
        assert (cases == rows.case.sum()).all()
    observed = idata.observed_data["y"]
    assert observed.to_numpy().tolist() == frame.case[observed.row.to_numpy()].tolist()
    # Plain importance sampling, since ArviZ refuses a set whose rows are all alike.
    plain = -np.log(np.exp(-log_lik).mean(["chain", "draw"]).to_numpy())
    assert fit.loo().elpd_i.to_numpy() == pytest.approx(plain, abs=0.1)


def test_a_set_that_decides_the_slope_is_refitted():
    x = np.array([[0, 3, 6, 9], [0, 0.2, 0.4, 0.1], [0.3, 0, 0.1, 0.2], [0, 0.5, 0.1, 0.1]])
    y = np.array([[0, 1, 0, 1], [0, 0, 1, 0], [0, 1, 1, 0], [1, 0, 0, 0]])
    frame = pd.DataFrame({"x": x.ravel(), "y": y.ravel(), "set": np.repeat(list("abcd"), 4)})
    loo = pr.Model("y ~ x", frame, sets="set").posterior({"x": pr.Normal(0, 2)}, seed=1).loo()
    log_lik = np.array([log_prob_of_set(GRID[:, None] * a, b) for a, b in zip(x, y, strict=True)])
    exact = exact_loo(log_lik, stats.norm.logpdf(GRID, 0, 2))
    assert loo.elpd_i.row.to_numpy().tolist() == list("abcd") and loo.pareto_k.refitted[0]
    assert loo.elpd_i.to_numpy() == pytest.approx(exact, abs=0.06)


def test_loo_of_the_only_row_of_a_middle_category():
    y = np.array([0] * 6 + [1] + [2] * 9)
    model = pr.Model("y ~ 1", pd.DataFrame({"y": y}), ordinal=True)
    loo = model.posterior({"Intercept": pr.Normal(0, 2)}, seed=1).loo()
    low, gap = (each.ravel() for each in np.meshgrid(GRID[::20], np.arange(0.005, 6, 0.01)))
    p = np.diff(special.expit([low, low + gap]), axis=0, prepend=0, append=1)
    exact = exact_loo(np.log(p[y]), stats.norm.logpdf([low, low + gap], 0, 2).sum(axis=0))
    assert not loo.warning
    assert loo.elpd_i.to_numpy() == pytest.approx(exact, abs=0.1)


@pytest.mark.parametrize("formula", ["y ~ age + smoker", "y ~ age + each_cut(smoker)"])
def test_checks_of_an_ordered_outcome(formula):
    frame = simulated(200, classes=4)
    fit = pr.Model(formula, frame, ordinal=True).posterior(seed=1, draws=500)
    idata = fit.to_arviz(seed=0)
    p = fit.predict_proba().to_numpy()[frame.index, frame.y]
    assert np.exp(idata.log_likelihood["y"]).mean(["chain", "draw"]).to_numpy() == pytest.approx(
        p, rel=1e-4
    )
    assert fit.loo().elpd == pytest.approx(arviz_stats.loo(idata).elpd, abs=0.1)
    assert fit.evaluate().log_loss == pytest.approx(-np.log(p).mean())
    table = fit.predictive_check(seed=0).table
    assert table.replicated.to_numpy() == pytest.approx(
        fit.predict_proba().mean().to_numpy(), abs=0.004
    )
    assert fit.prior_sensitivity().term.tolist() == fit.coefficients().term.tolist()
    if "each_cut" in formula:
        with pytest.raises(pr.DataError, match=r"each_cut\(\), the prior"):
            fit.predictive_check("prior")


def test_the_prior_of_cutpoints_is_restricted_to_their_order():
    frame = pd.DataFrame({"y": np.arange(40) % 4})
    fit = pr.Model("y ~ 1", frame, ordinal=True).posterior({"Intercept": pr.Normal(0, 1)}, seed=1)
    cutpoints = np.random.default_rng(0).normal(size=(200_000, 3))
    cutpoints = cutpoints[(np.diff(cutpoints) > 0).all(axis=1)]
    shares = np.diff(special.expit(cutpoints), prepend=0, append=1).mean(axis=0)
    assert fit.predictive_check("prior", seed=0).table.replicated.to_numpy() == pytest.approx(
        shares, abs=0.01
    )


def test_predictive_checks_count_trials(menarche):
    frame, fit = menarche
    halves = frame.assign(older=frame.Age > 13)
    fit = pr.Model("Menarche ~ Age", halves, trials="Total").posterior(seed=1)
    table = fit.predictive_check(by="older", seed=0).table.query("outcome == 1")
    sums = halves.assign(mean=fit.predict_proba()[1] * frame.Total).groupby("older").sum()
    assert table.nobs.tolist() == sums.Total.tolist()
    assert table.observed.to_numpy() == pytest.approx((sums.Menarche / sums.Total).to_numpy())
    assert table.replicated.to_numpy() == pytest.approx(
        (sums["mean"] / sums.Total).to_numpy(), abs=1e-3
    )


def test_predictive_checks_simulate_each_copy_of_a_choice():
    frame = design_case("travel")[0].assign(count=lambda f: 1 + f.individual % 3)
    model = pr.Model("choice ~ wait + gcost", frame, sets="individual", weights="count")
    fit = model.posterior(seed=1, draws=250)
    table = fit.predictive_check(by="mode", seed=0).table.query("outcome == 'yes'")
    shares = (fit.predict_proba()["yes"] * frame["count"]).groupby(frame["mode"]).sum() / 420
    assert table.replicated.to_numpy() == pytest.approx(shares[table.group].to_numpy(), abs=0.003)
    assert table.replicated.sum() == pytest.approx(1)
    assert "keeps its number of cases" in str(fit.predictive_check(seed=0))


def test_fits_with_other_units_are_not_ranked():
    frame = design_case("menarche")[0]
    doubled = frame.assign(Menarche=2 * frame.Menarche, Total=2 * frame.Total)
    twice = pr.Model("Menarche ~ Age", frame.assign(w=2), trials="Total", weights="w")
    same = pr.Model("Menarche ~ log(Age)", frame.assign(w=2), trials="Total", weights="w")
    other = pr.Model("Menarche ~ log(Age)", doubled, trials="Total")
    a, b, c = (model.posterior(seed=1, draws=500) for model in (twice, same, other))
    assert "highest LOO" in pr.compare(a=a, b=b).to_markdown()
    assert "not ranked" in pr.compare(a=a, c=c).to_markdown()
    women = design_case("infert")[0]
    fits = [
        pr.Model(INFERT, women, sets=sets).mle() for sets in ("stratum", "pooled.stratum", None)
    ]
    for pair in itertools.combinations(fits, 2):
        assert "not ranked" in pr.compare(*pair).to_markdown()


@pytest.mark.parametrize(
    ("name", "concordance"), [("infert", 0.77575757576), ("infert_pooled", 0.7788104089)]
)
def test_scores_of_sets_match_clogit(name, concordance):
    frame, answers = design_case(name)
    fit = pr.Model(INFERT, frame, sets="stratum").mle()
    lone = pd.DataFrame(
        {"case": [0, 0, 1], "spontaneous": [0, 1, np.nan], "induced": 0, "stratum": 0}
    )
    new = fit.evaluate(pd.concat([lone, frame[::-1]]))
    assert (new.n_rows, new.n_dropped) == (248, 3)
    for scores in (fit.evaluate(), new):
        assert scores.auc == pytest.approx(concordance)
        assert scores.log_loss == pytest.approx(-answers["loglik"] / frame.stratum.nunique())
    # Many rows tie, and the cases come first.
    assert new.accuracy == pytest.approx(fit.evaluate().accuracy)
    x, y = new.plot_roc().axes[0].lines[-1].get_data()
    assert np.diff(x) @ (y[1:] + y[:-1]) / 2 == pytest.approx(concordance, abs=1e-3)
    with pytest.raises(pr.DataError, match="A set needs both"):
        fit.evaluate(lone)


def test_scores_of_choices_are_those_of_a_softmax():
    frame, answers = design_case("travel")
    fit = pr.Model(answers["formula"], frame, sets="individual").posterior(seed=1, draws=250)
    p = fit.predict_proba()["yes"].to_numpy().reshape(-1, 4)
    y = (frame.choice == "yes").to_numpy().reshape(-1, 4)
    scores = fit.evaluate()
    assert scores.accuracy == pytest.approx((p.argmax(axis=1) == y.argmax(axis=1)).mean())
    assert scores.log_loss == pytest.approx(-np.log(p[y]).mean())
    assert scores.brier == pytest.approx(np.square(p - y).sum(axis=1).mean())
    assert "per set" in " ".join(str(scores).split())


def test_a_model_that_tells_no_rows_apart_scores_as_chance():
    frame = design_case("infert_pooled")[0]
    scores = (
        pr.Model(INFERT, frame, sets="stratum")
        .mle()
        .evaluate(frame.assign(spontaneous=1, induced=1))
    )
    by_set = frame.groupby("stratum").case.agg(["sum", "size"])
    assert scores.auc == pytest.approx(0.5)
    assert scores.accuracy == pytest.approx((by_set["sum"] ** 2 / by_set["size"]).sum() / 83)
    assert scores.log_loss == pytest.approx(
        np.log(special.comb(by_set["size"], by_set["sum"])).mean()
    )
