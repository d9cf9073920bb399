"""Runs every cell of the table "What works with what" in docs/limits.md.

A call must answer for the fits that its cell names, and be refused with a DataError for the others.
"""

import functools
import re
import warnings
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import special

import probreg as pr

matplotlib.use("agg")
FITS = {
    "MLE": lambda model: model.mle(),
    "MAP": lambda model: model.map(),
    "posterior": lambda model: model.posterior(draws=300, chains=2, seed=0),
}


def rows(seed=0):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=240), "arm": rng.choice(["a", "b"], 240)})
    frame["site"], frame["trio"] = np.arange(240) // 20, np.arange(240) // 3
    logit = 0.7 * frame.x + 0.5 * (frame.arm == "b") + rng.normal(0, 0.8, 12)[frame.site]
    frame["grade"] = np.digitize(logit + rng.logistic(size=240), [-0.6, 0.9])
    frame["y"], frame["n"] = (frame.grade == 2).astype(int), rng.integers(5, 12, 240)
    frame["events"], frame["w"] = rng.binomial(frame.n, special.expit(0.7 * frame.x)), frame.n / 3
    frame.loc[:19, "x"] = np.random.default_rng(seed).normal(size=20)
    return frame


def of_model(formula, **options):
    return lambda fit: fit(pr.Model(formula, rows(), **options))


MODELS = {
    "Two classes": of_model("y ~ x + arm"),
    "Softmax": of_model("grade ~ x + arm"),
    "Trials": of_model("events ~ x + arm", trials="n"),
    "Ordinal": of_model("grade ~ x + arm", ordinal=True),
    "Sets": of_model("y ~ x + arm", sets="trio"),
    "Groups": of_model("y ~ x + arm + (1 | site)"),
    "Survey": of_model("y ~ x + arm", survey=pr.Survey("w", psu="site")),
    "Pooled": lambda fit: pr.pool([fit(pr.Model("y ~ x + arm", rows(seed))) for seed in (0, 1, 2)]),
}
ARGUMENTS = {
    "contrast": ({"x": [1]}, {"x": 0}),
    "cross_validate": (2,),
    "plot_odds_ratios": ("x", 0),
    "plot_probabilities": ("x",),
    "report": ("report.html",),
    "risks": ("arm",),
    "save": ("fit.probreg",),
}
OF_THE_MODEL = {"firth", "gradient_descent", "one_vs_rest", "validate", "to_pymc"}


def arguments(call, model):
    """With several logits, a coefficient's name must say its outcome."""
    slope, hypothesis = ((1, "x"), "1:x") if model == "Softmax" else ("x", "x")
    own = {"estimate": (lambda b: np.exp(b[slope]),), "test": (hypothesis,)}
    return (ARGUMENTS | own).get(call, ())


@functools.cache
def fitted(model, fit):
    return MODELS[model](FITS[fit])


@functools.cache
def table():
    text = (Path(__file__).parents[1] / "docs" / "limits.md").read_text(encoding="utf-8")
    section = text.split("## What works with what")[1].split("\n## ")[0]
    lines = [line for line in section.splitlines() if line.startswith("| ")]
    (_, *models), *body = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    return {
        (call, model): cell
        for calls, *cells in body
        for call in re.findall(r"`(\w+)\(\)`", calls)
        for model, cell in zip(models, cells, strict=True)
    }


def answers(call, model, fit):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pr.ProbregWarning)
        try:
            if call in OF_THE_MODEL:
                return MODELS[model](lambda each: getattr(each, call)()) is not None
            method = getattr(fitted(model, fit), call, None)
            if method is not None:
                str(method(*arguments(call, model)))
            return method is not None
        except pr.DataError:
            return False
        finally:
            pyplot.close("all")


@pytest.mark.parametrize(("call", "model"), table())
def test_a_cell(call, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cell, fits = table()[call, model], ["MLE"] if call in OF_THE_MODEL else list(FITS)
    expected = {"yes": fits, "no": []}.get(cell, cell.split(", "))
    assert [fit for fit in fits if answers(call, model, fit)] == expected


def test_the_table_has_every_call():
    classes = (pr.MLEFit, pr.MAPFit, pr.PosteriorFit)
    methods = {name for each in classes for name in dir(each) if callable(getattr(each, name))}
    public = {name for name in methods if not name.startswith("_")}
    # slope_sd() follows the prior, and not the model.
    assert public | OF_THE_MODEL == {call for call, _ in table()} | {"slope_sd"}
