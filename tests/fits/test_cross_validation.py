"""Folds and the optimism bootstrap, against loops written out by hand."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special
from sklearn.metrics import log_loss, roc_auc_score

import probreg as pr


def people(rows=160, seed=0):
    rng = np.random.default_rng(seed)
    x, g = rng.normal(size=rows), np.arange(rows) // 8
    latent = x + rng.normal(size=rows)[g] + rng.logistic(size=rows)
    n = rng.integers(1, 5, rows)
    columns = {"x": x, "z": rng.normal(size=rows), "g": g, "site": g % 4, "n": n}
    return pd.DataFrame(columns).assign(
        y=1 * (latent > 0),
        grade=np.digitize(latent, [-1, 1]),
        events=rng.binomial(n, special.expit(x)),
        w=rng.integers(1, 4, rows)[g],
        kind=rng.choice(list("abc"), rows),
    )


def noise(seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(300, 25)), rng.integers(2, size=300)


def test_pure_noise_has_an_auc_of_one_half():
    fits = [pr.Model.from_arrays(*noise(seed)).mle() for seed in range(12)]
    assert np.mean([fit.evaluate().auc for fit in fits]) > 0.64
    assert np.mean([fit.cross_validate(seed=0).auc for fit in fits]) == pytest.approx(0.5, abs=0.03)


def test_the_bootstrap_is_harrells_loop():
    x, y = noise(0)
    scores = pr.Model.from_arrays(x, y).mle().cross_validate(bootstrap=15, seed=3)
    x, rng, gaps = sm.add_constant(x), np.random.default_rng(3), []

    def measured(beta, x, y):
        slope = sm.Logit(y, sm.add_constant(x @ beta)).fit(disp=False).params[1]
        p = special.expit(x @ beta)
        return np.array([roc_auc_score(y, p), log_loss(y, p), np.mean((y - p) ** 2), slope])

    for _ in range(15):
        rows = rng.integers(300, size=300)
        beta = sm.Logit(y[rows], x[rows]).fit(disp=False).params
        gaps.append(measured(beta, x[rows], y[rows]) - measured(beta, x, y))
    expected = measured(sm.Logit(y, x).fit(disp=False).params, x, y) - np.mean(gaps, axis=0)
    ours = [scores.auc, scores.log_loss, scores.brier, scores.calibration_slope]
    assert ours == pytest.approx(expected, abs=1e-7)
    with pytest.raises(pr.DataError, match="corrects scores, not curves"):
        scores.plot_calibration()


MODELS = {
    "plain": ("y ~ x + kind", {}, lambda m: m.mle()),
    "knots": ("y ~ cr(x, df=4) + I(z > z.median())", {}, lambda m: m.mle()),
    "firth": ("y ~ x + kind", {}, lambda m: m.firth()),
    "prior's scale": ("y ~ x + z", {}, lambda m: m.map(pr.ScaledNormal(0.1))),
    "prior": ("y ~ x + z", {}, lambda m: m.map(prior={"x": pr.Normal(2, 0.1)})),
    "softmax": ("grade ~ x", {"reference": 1}, lambda m: m.mle()),
    "one vs rest": ("grade ~ x", {}, lambda m: m.one_vs_rest()),
    "ordinal": ("grade ~ x", {"ordinal": True}, lambda m: m.mle()),
    "each cut": ("grade ~ x + each_cut(z)", {"ordinal": True}, lambda m: m.map()),
    "trials": ("events ~ x", {"trials": "n", "weights": "w"}, lambda m: m.mle()),
    "trials, knots": ("events ~ cr(x, df=3)", {"trials": "n"}, lambda m: m.mle()),
    "offset": ("y ~ x", {"offset": "z"}, lambda m: m.mle()),
    "sampled": ("y ~ scale(x)", {"sampling_weights": "w"}, lambda m: m.mle()),
    "sets": ("y ~ x + kind", {"sets": "g", "weights": "w"}, lambda m: m.mle()),
    "groups": ("y ~ x + (1 | g)", {}, lambda m: m.mle()),
    "descent": ("y ~ x", {}, lambda m: m.gradient_descent(learning_rate=0.1, epochs=5)),
    "tested outcome": ("I(kind == 'a') ~ x", {}, lambda m: m.map()),
}


@pytest.mark.filterwarnings("ignore::probreg.ConvergenceWarning", "ignore:.*(boundary|short)")
@pytest.mark.parametrize("name", MODELS)
def test_each_fold_is_the_same_call_on_the_other_rows(name):
    formula, options, method = MODELS[name]
    frame, losses, sizes = people(), [], []
    for _, held_out in frame.groupby("site"):
        refit = method(pr.Model(formula, frame.drop(held_out.index), **options))
        scores = refit.evaluate(held_out, **({"groups": "average"} if name == "groups" else {}))
        size = scores.confusion.to_numpy().sum()
        losses.append([scores.log_loss, scores.brier])
        sizes.append(size / 8 if name == "sets" else size)
    fit = method(pr.Model(formula, frame, **options))
    scores = fit.cross_validate(4, by="site", seed=0)
    expected = np.average(losses, axis=0, weights=sizes)
    assert [scores.log_loss, scores.brier] == pytest.approx(expected, rel=1e-6)
    assert scores.n_rows + scores.n_dropped == len(frame)
    assert "4 folds of groups of 'site'" in str(scores)
    corrected = fit.cross_validate(bootstrap=2, seed=0)
    assert corrected.log_loss != corrected.apparent.log_loss
    assert "2 bootstrap samples" in " ".join(str(corrected).split())


def test_a_b_spline_learns_its_knots_again_and_reaches_every_row():
    frame, p = people(), np.zeros(160)
    formula = "y ~ bs(x, df=3, degree=1, extrapolation='extend')"
    for _, held_out in frame.groupby("site"):
        refit = pr.Model(formula, frame.drop(held_out.index)).mle()
        p[held_out.index] = refit.predict_proba(held_out)[1]
    fit = pr.Model("y ~ bs(x, df=3, degree=1)", frame).mle()
    before = fit.predict_proba(frame)
    assert fit.cross_validate(by="site").log_loss == pytest.approx(log_loss(frame.y, p))
    assert fit.predict_proba(frame).equals(before)


def test_a_posterior_is_sampled_again_with_its_prior():
    model, prior = pr.Model("y ~ x", people()), {"x": pr.Normal(-2, 0.05)}
    fit = model.posterior(prior, chains=2, seed=0)
    expected = model.map(prior).cross_validate(2, seed=1).log_loss
    assert fit.cross_validate(2, seed=1).log_loss == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("how", [{"folds": 5}, {"bootstrap": 5}])
@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ x", {}), ("y ~ cr(x, df=4)", {}), ("events ~ x", {"trials": "n"})],
)
def test_counts_are_split_as_repeated_rows_are(formula, options, how):
    frame = people()
    counted = pr.Model(formula, frame, weights="w", **options).mle().cross_validate(seed=1, **how)
    repeated = pr.Model(formula, frame.loc[frame.index.repeat(frame.w)], **options).mle()
    expected = repeated.cross_validate(seed=1, **how)
    for name in ("log_loss", "auc", "calibration_slope"):
        assert getattr(counted, name) == pytest.approx(getattr(expected, name))
    assert counted.n_rows == len(frame)


def test_huge_counts_have_no_optimism():
    table = pd.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [4e9, 1e9, 2e9, 3e9]})
    fit = pr.Model("y ~ x", table, weights="n").mle()
    for how in ({}, {"bootstrap": 3}):
        assert fit.cross_validate(seed=0, **how).brier == pytest.approx(0.2, abs=1e-4)


@pytest.mark.filterwarnings("ignore:.*too few to estimate")
def test_clusters_and_groups_are_held_out_whole_by_default():
    frame = people()
    frame.loc[3, "x"] = np.nan
    plain = pr.Model("y ~ x", frame)
    expected = plain.mle().cross_validate(by="g", seed=0).log_loss
    for cluster in ("g", frame.g.to_numpy()):
        assert plain.mle(cluster=cluster).cross_validate(seed=0).log_loss == expected
    nested = pr.Model("y ~ x + (1 | g) + (1 | site)", frame).map(nodes=1)
    assert "2 folds of groups of 'site'" in str(nested.cross_validate(2, seed=0))


def test_a_group_drawn_twice_is_two_groups():
    frame, formula = people(), "y ~ x + (1 | g)"
    drawn = np.random.default_rng(4).integers(20, size=20)
    sample = pd.concat([frame[frame.g == g].assign(g=new) for new, g in enumerate(drawn)])
    refit = pr.Model(formula, sample).mle()
    own, whole = (refit.evaluate(each, groups="average").log_loss for each in (sample, frame))
    scores = pr.Model(formula, frame).mle().cross_validate(bootstrap=1, seed=4)
    assert scores.apparent.log_loss - scores.log_loss == pytest.approx(own - whole, abs=1e-6)


def with_one_warning(fit, match, **how):
    with pytest.warns(pr.ProbregWarning, match=match) as caught:
        scores = fit.cross_validate(seed=0, **how)
    assert len(caught) == 1
    assert match in " ".join(str(scores).split())
    return scores


@pytest.mark.parametrize("method", ["mle", "map"])
def test_rows_with_an_unseen_level_are_counted(method):
    frame = people()
    frame.loc[[0, 4], ["kind", "y"]] = [["rare", 0], ["rare", 1]]
    fit = getattr(pr.Model("y ~ x + kind", frame), method)()
    scores = with_one_warning(fit, "In 1 of 4 folds, some rows had no prediction", by="site")
    assert (scores.n_rows, scores.n_dropped) == (158, 2)
    with_one_warning(fit, "samples, some rows had no prediction", bootstrap=10, by="site")


@pytest.mark.parametrize("options", [{}, {"ordinal": True}, {"reference": 2}])
@pytest.mark.parametrize("rare", [0, 2, 6])
def test_a_lost_class_is_scored_as_impossible(options, rare):
    frame = people().assign(grade=lambda f: f.grade.map({0: 1, 1: 3 if rare == 2 else 2, 2: 4}))
    frame.loc[[0, 4], "grade"] = rare
    fit = pr.Model("grade ~ x", frame, **options).mle()
    scores = with_one_warning(fit, "In 1 of 4 folds, a class had no rows", by="site")
    assert (scores.n_rows, scores.log_loss) == (160, np.inf)


def test_separation_and_failed_fits_are_named():
    frame = pd.DataFrame({"x": np.arange(12.0), "y": [0, 0, 0, 0, 0, 1, 0, 1, 1, 1, 1, 1]})
    fit = pr.Model("y ~ x", frame).mle()
    with_one_warning(fit, "In 2 of 12 folds, there was separation", folds=12)
    with_one_warning(fit, "there was separation", bootstrap=10)
    one_event = pr.Model("y ~ x", frame.assign(y=np.arange(12) == 5)).map()
    assert with_one_warning(one_event, "In 1 of 4 folds, the fit failed", folds=4).n_dropped == 3
    with pytest.raises(pr.DataError, match="could score no row"):
        fit.cross_validate(by="y")


def test_a_fit_that_was_pickled_or_loaded_with_its_rows_gives_the_same(tmp_path):
    frame, path = people(), tmp_path / "fit.probreg"
    model = pr.Model("y ~ cr(x, df=3)", frame)
    for fit in (model.mle(cluster="g"), model.firth(), model.map()):
        fit.save(path)
        for again in (pr.load(path, frame), pickle.loads(pickle.dumps(fit))):
            expected = fit.cross_validate(3, seed=0).log_loss
            assert again.cross_validate(3, seed=0).log_loss == pytest.approx(expected)
    with pytest.raises(pr.DataError, match="needs the training rows"):
        pr.load(path).cross_validate()
    model.map(pr.ScaledNormal(1)).save(path)
    with pytest.raises(pr.DataError, match="needs the prior="):
        pr.load(path, frame).cross_validate()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"folds": 1}, "folds must be a whole number, 2 or more"),
        ({"folds": 5, "by": "site"}, "only 4 groups of 'site'"),
        ({"folds": 5, "bootstrap": 10}, "two methods"),
        ({"bootstrap": True}, "bootstrap must be a whole number"),
        ({"by": "sight"}, "Did you mean 'site'"),
        ({"by": [1] * 160}, "one group only"),
        ({"by": [np.nan, 1] * 80}, "missing in 80"),
        ({"fold": 3}, "Did you mean 'folds'"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(pr.DataError, match=cause):
        pr.Model("y ~ x", people()).mle().cross_validate(**arguments)


def test_split_sets_and_dask_are_refused():
    with pytest.raises(pr.DataError, match="A set is held out whole"):
        pr.Model("y ~ x", people(), sets="g").mle().cross_validate(by="kind")
    frame = pytest.importorskip("dask.dataframe").from_pandas(people(), 2)
    with pytest.raises(pr.DataError, match="needs the rows in memory"):
        pr.Model("y ~ x", frame).mle().cross_validate()
