"""The other features, against a peer where there is one, or else against the passes they need."""

import compileall
import functools
import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import arviz_stats
import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import probreg as pr
from analyses.bench import mle, workloads
from analyses.bench.timing import against, duration, figure, row, timed
from probreg.sklearn import ProbregClassifier

RELEASE_0_1 = "05e65fd"


def in_mles(work, call, model):
    """With no peer: the time, beside that of the same model's MLE."""
    seconds, unit = timed(call).seconds, timed(lambda: model().mle()).seconds
    return work, duration(seconds), f"none; {figure(seconds / unit)} times probreg's MLE", "", ""


def inputs():
    frame, formula = workloads.simulated(200_000, 12, 2, factors=(5, 12), seed=1)
    yield mle.by_formula("MLE by formula, 200,000 × 27", frame, formula)
    table, peer = (
        pl.from_pandas(frame),
        {"statsmodels": lambda: smf.logit(formula, frame).fit(disp=0)},
    )
    yield against("MLE from polars, 200,000 × 27", lambda: pr.Model(formula, table).mle(), peer)
    yield mle.from_arrays("MLE from arrays, 5,000 × 10", *workloads.arrays(5_000, 10, 2, seed=2))
    yield mle.from_arrays(
        "MLE from arrays, 30,000 × 150", *workloads.arrays(30_000, 150, 2, seed=2)
    )
    x, y = workloads.arrays(500_000, 20, 2, seed=3, rarity=8)
    yield mle.from_arrays(f"MLE, {y.sum()} events in 500,000 × 20", x, y)
    data = workloads.simulated(100_000, 5, 2, factors=(500,), seed=4)
    yield mle.by_formula("MLE, a factor of 500 levels, 100,000 rows", *data)
    x, y = workloads.arrays(30_000, 10, 30, seed=5, rarity=0.05)
    yield mle.from_arrays("MLE, 30 classes, 30,000 × 10", x, y)
    x, y = workloads.arrays(100_000, 20, 2, seed=6)
    x[:, 0] = y * (np.arange(len(y)) < 60)
    peer = {"statsmodels, which misses it": lambda: mle.statsmodels(x, y)}
    yield against("MLE, separated, 100,000 × 20", lambda: mle.fit_arrays(x, y), peer)


def fits(rows):
    size = f"{rows:,} × 20"
    x, y = workloads.arrays(rows, 20, 2, seed=7)
    x1, groups = sm.add_constant(x), np.arange(rows) % 97

    def model():
        return pr.Model.from_arrays(x, y)

    def logit(columns=slice(None), **options):
        return sm.Logit(y, x1[:, columns], check_rank=False).fit(disp=False, **options)

    ridge = {"scikit-learn": lambda: LogisticRegression(solver="newton-cholesky").fit(x, y)}
    yield against(f"MAP, {size}", lambda: model().map(), ridge)
    yield against(f"ProbregClassifier, {size}", lambda: ProbregClassifier().fit(x, y), ridge)
    peer = {"statsmodels": lambda: logit(cov_type="cluster", cov_kwds={"groups": groups})}
    yield against(f"Clustered errors, {size}", lambda: model().mle(cluster=groups), peer)
    peer = {"statsmodels, refitted": lambda: [logit(np.arange(21) != j).llf for j in range(1, 22)]}
    yield against(f"Term tests, {size}", lambda: model().mle().test_terms(), peer)
    yield in_mles(f"Firth, {size}", lambda: model().firth(), model)
    profile = f"42 profile limits, {size}"
    yield in_mles(profile, lambda: model().mle().coefficients(interval="profile"), model)

    ours, theirs = model().mle(), logit()
    peer = {"statsmodels": lambda: theirs.predict(sm.add_constant(x))}
    yield against(f"Probabilities, {size}", lambda: ours.predict_proba(x), peer)
    peer = {"statsmodels": lambda: theirs.get_prediction(sm.add_constant(x)).conf_int()}
    yield against(f"Their intervals, {size}", lambda: ours.predict_interval(x), peer)
    yield against(f"Effects, {size}", ours.effects, {"statsmodels": theirs.get_margeff})
    peer = {"scikit-learn": lambda: scores(y, theirs.predict())}
    yield against(f"evaluate(), {size}", ours.evaluate, peer)
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    settings = {"learning_rate": 0.5, "epochs": 200, "standardize": False}
    yield against(
        f"200 epochs of gradient descent, {size}",
        lambda: pr.Model.from_arrays(z, y).gradient_descent(**settings).losses,
        {"a NumPy loop": lambda: descend(sm.add_constant(z), y)},
        lambda first, second: np.abs(first - second).max(),
        1e-9,
    )


def scores(y, p):
    labels = p > 0.5
    by_label = metrics.confusion_matrix, metrics.precision_recall_fscore_support
    by_probability = metrics.log_loss, metrics.brier_score_loss, metrics.roc_auc_score
    return [score(y, labels) for score in by_label] + [score(y, p) for score in by_probability]


def descend(x, y):
    beta, losses = np.zeros(x.shape[1]), []
    for _ in range(200):
        p = special.expit(x @ beta)
        losses.append(-np.log(np.where(y, p, 1 - p)).mean())
        beta += 0.5 * (y - p) @ x / len(y)
    return np.array(losses)


def after_sampling():
    frame, formula = workloads.simulated(5_000, 6, 3, factors=(4,), seed=8)
    size = "3 classes, 5,000 × 9"
    comparison = pr.Model(formula, frame).compare(seed=1)
    fit = comparison["posterior"]
    data = fit.to_arviz()
    yield against(f"LOO, {size}", fit.loo, {"ArviZ": lambda: arviz_stats.loo(data)}, budget=0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        whole = timed(lambda: str(pr.Model(formula, frame).compare(seed=1)))
        yield f"compare(), {size}", duration(whole.seconds), "none", "", ""
        yield command_line(f"The same from the command line, {size}", frame, formula, folder)
        jobs = {
            "Posterior probabilities": fit.predict_proba,
            "Their intervals": fit.predict_interval,
            "Posterior effects": fit.effects,
            "The HTML report": lambda: comparison.report(folder / "report.html"),
            "Save and load": lambda: (comparison.save(folder / "fit"), pr.load(folder / "fit")),
        }
        for work, call in jobs.items():
            yield f"{work}, {size}", duration(timed(call).seconds), "none", "", ""


def command_line(work, frame, formula, folder):
    """Beside release 0.1, which only a clone has. Both are compiled first, as pip would do."""
    frame.to_csv(folder / "rows.csv", index=False)
    shutil.copytree(Path(pr.__file__).parent, folder / "new" / "probreg")
    copies = [folder / "new"]
    if archive := released_source():
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder / "old", filter="data")
        copies.append(folder / "old")
    compileall.compile_dir(folder, quiet=1, force=True)
    command = [sys.executable, "-m", "probreg", "compare", folder / "rows.csv", formula]

    def seconds(copy):
        environment = os.environ | {"PYTHONPATH": str(copy)}
        run = functools.partial(subprocess.check_output, command, cwd=copy, env=environment)
        return timed(run, most=1).seconds

    new, *old = np.min([[seconds(copy) for copy in copies] for _ in range(5)], axis=0)
    return row(work, new, "probreg 0.1", *old) if old else (work, duration(new), "none", "", "")


def released_source():
    command = ["git", "archive", RELEASE_0_1, "probreg"]
    try:
        return subprocess.check_output(
            command, cwd=Path(__file__).parents[2], stderr=subprocess.DEVNULL
        )
    except (OSError, subprocess.CalledProcessError):
        return None


def separated_summaries():
    """Rare classes and rare levels give many infinite terms. Printing should cost under 5 fits."""
    rng = np.random.default_rng(9)

    def uneven(count):
        shares = 1 / np.arange(1, count + 1)
        return pd.Categorical(rng.choice(count, 5_000, p=shares / shares.sum()))

    x, rare = rng.normal(size=5_000), rng.random(5_000) < 0.05
    for size, y, group in (("60 classes", uneven(60), rare), ("150 levels", rare, uneven(150))):
        model = functools.partial(pr.Model, "y ~ x + group", {"y": y, "x": x, "group": group})
        work = f"A separated MLE and its summary, {size}"
        yield in_mles(work, lambda model=model: str(model().mle().summary()), model)


def wide_effects():
    """Time should grow in step with the levels, and an MLE's stay within 5 times a MAP's."""
    rng = np.random.default_rng(10)
    cases = [("300 levels, some without events", 300, 2, 0.08)]
    cases += [(f"{levels:,} levels", levels, 2, 0.5) for levels in (750, 1_500)]
    for size, levels, classes, rate in [*cases, ("200 classes", 3, 200, 1)]:
        count = max(10_000, 20 * levels)
        y = rng.integers(1, classes + (rate == 1), count) * (rng.random(count) < rate)
        data = {"y": pd.Categorical(y), "x": rng.normal(size=count)}
        data["group"] = pd.Categorical(rng.integers(levels, size=count))
        model = pr.Model("y ~ x + group", data)
        seconds, unit = (timed(fit.effects).seconds for fit in (model.mle(), model.map()))
        against_map = f"none; {figure(seconds / unit)} times the MAP's"
        yield f"An MLE's effects, {size}", duration(seconds), against_map, "", ""


def rows():
    yield from inputs()
    yield from fits(1_000)
    yield from fits(100_000)
    yield from separated_summaries()
    yield from wide_effects()
    yield from after_sampling()
