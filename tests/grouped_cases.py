"""Grouped models, put together by hand."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from cases import design_case

from probreg.data.design import Design, Options
from probreg.data.groups import GroupFactor, GroupRows
from probreg.families.cumulative import Cumulative
from probreg.likelihood.likelihood import Likelihood
from probreg.predictors.shared import Shared

# For each factor, its name and its blocks of correlated terms.
STRUCTURES = {
    "intercept": {"a": [["Intercept"]]},
    "slope": {"a": [["Intercept", "x"]]},
    "uncorrelated": {"a": [["Intercept"], ["x"]]},
    "nested": {"outer": [["Intercept"]], "a": [["Intercept"]]},
    "crossed": {"b": [["Intercept"]], "a": [["Intercept"]]},
    "everything": {
        "b": [["Intercept", "x"]],
        "outer": [["Intercept", "x", "w"]],
        "a": [["Intercept"], ["w"]],
        "top": [["Intercept"]],
        "c": [["x"]],
    },
}


class Case(NamedTuple):
    parameters: object
    rows: object
    factors: tuple
    groups: tuple


def case(formula, frame, structure, ordinal=False, weights=None, offset=None):
    design = Design.from_formula(formula, frame, Options(), {})
    parameters = Likelihood.of(design).parameters
    if ordinal:
        predictor = Shared(parameters.schema.shape)
        parameters = replace(parameters, family=Cumulative, predictor=predictor)
    rows = design.observations.parts[0]._replace(
        weights=weights and frame[weights].to_numpy(float),
        offset=offset and frame[offset].to_numpy(float),
    )
    factors, groups = [], []
    for name, blocks in structure.items():
        terms = tuple(term for block in blocks for term in block)
        correlated = tuple(tuple(map(terms.index, block)) for block in blocks)
        codes, labels = pd.factorize(frame[name], sort=True)
        factors.append(GroupFactor(name, terms, correlated, len(labels)))
        groups.append(GroupRows(codes, frame.assign(Intercept=1.0)[list(terms)].to_numpy(float)))
    return Case(parameters, rows, tuple(factors), tuple(groups))


def simulated(rows=150, levels=12, classes=2, sd=1.0, seed=0):
    """a is nested in outer, and outer in top. b and c are crossed with them."""
    rng = np.random.default_rng(seed)
    a, b, x = rng.integers(0, levels, rows), rng.integers(0, 5, rows), rng.normal(1, 2, rows)
    outer = a % (levels // 3)
    effects = rng.normal(0, sd, (4, levels + 5))
    latent = 0.3 * x + effects[0, a] + effects[1, a] * x / 3 + effects[2, outer] + effects[3, b] / 2
    latent += rng.logistic(size=rows)
    columns = {"a": a, "outer": outer, "top": outer % 2, "b": b, "c": rng.integers(0, 3, rows)}
    return pd.DataFrame(columns).assign(
        x=x,
        w=rng.integers(0, 2, rows),
        count=rng.integers(1, 4, rows),
        shift=rng.normal(0, 0.3, rows),
        y=pd.qcut(latent, classes, labels=False),
    )


def small_case(structure, outcome, **keywords):
    frame = simulated(classes=2 if outcome == "binary" else 3, **keywords)
    return case("y ~ x + w", frame, STRUCTURES[structure], outcome == "ordinal", "count", "shift")


REFERENCE_MODELS = {
    "cbpp": ("y ~ period", {"herd": [["Intercept"]]}),
    "toenail": ("severe ~ treatment * time", {"patient": [["Intercept"]]}),
    "contraception": ("use ~ age + livch + urban", {"district": [["Intercept", "urban[T.Y]"]]}),
    "verbagg": (
        "r2 ~ Anger + Gender + btype + situ",
        {"id": [["Intercept"]], "item": [["Intercept"]]},
    ),
    "immunisation": (
        "immun ~ kid2p + rural + pcInd81 + momWork",
        {"comm": [["Intercept"]], "mom": [["Intercept"]]},
    ),
    "wine": ("rating ~ temp + contact", {"judge": [["Intercept"]]}),
}


def reference(name):
    """The model that R fitted, and R's answers."""
    (frame, answers), (formula, structure) = design_case(name), REFERENCE_MODELS[name]
    if name == "cbpp":
        events, others = frame.incidence, frame["size"] - frame.incidence
        frame = pd.concat([frame.assign(y=1, n=events), frame.assign(y=0, n=others)]).query("n > 0")
    if name == "contraception":
        frame["urban[T.Y]"] = frame.urban == "Y"
    model = case(formula, frame, structure, name == "wine", "n" if name == "cbpp" else None)
    return model, answers
