"""validate() for trials, ordered outcomes and sets."""

from dataclasses import replace

import numpy as np
import pytest
from cases import design_case, simulated

import probreg as pr
from probreg import validation

PEERS = {
    "menarche": "statsmodels GLM",
    "housing_ordered": "statsmodels OrderedModel",
    "infert_pooled": "statsmodels ConditionalLogit",
    "travel": "statsmodels ConditionalLogit",
}
FORMULA = "y ~ bs(age, df=4) + center(dose) * smoker + region"


def reference(name):
    frame, answers = design_case(name)
    return pr.Model(answers["formula"], frame, **answers["options"])


def of_kind(kind):
    frame = simulated(240, classes=2 if kind == "sets" else 4)
    frame = frame.assign(n=frame.y + frame.index % 4, group=frame.index % 40)
    frame["count"] = 1 + frame.group % 3
    frame["sampled"] = frame["count"] / 7
    frame.loc[5, "age"] = np.nan
    return frame, {kind: {"trials": "n", "ordinal": True, "sets": "group"}[kind]}


@pytest.mark.parametrize("name", PEERS)
def test_reference_cases_pass(name):
    result = reference(name).validate()
    assert result.passed, result
    assert result.table.against.unique().tolist() == [PEERS[name]] + ["gradient descent"] * (
        name == "menarche"
    )


@pytest.mark.parametrize("name", PEERS)
@pytest.mark.parametrize(
    ("field", "failing"), [("theta", "coefficients"), ("covariance", "standard errors")]
)
def test_a_slightly_wrong_fit_fails(monkeypatch, name, field, failing):
    model = reference(name)
    fit = model.mle()
    point = fit._estimates.uncertainty
    point = replace(point, **{field: getattr(point, field) * 1.001})
    record = replace(fit._record, estimates=replace(fit._estimates, uncertainty=point))
    monkeypatch.setattr(validation, "fit_mle", lambda _: replace(fit, _record=record))
    table = model.validate().table
    assert failing in table.quantity[~table.passed & (table.against == PEERS[name])].tolist()


@pytest.mark.parametrize("kind", ["trials", "ordinal", "sets"])
@pytest.mark.parametrize(
    "options", [{}, {"weights": "count", "offset": "shift"}, {"sampling_weights": "sampled"}]
)
def test_formulas_and_options_reach_the_other_program(kind, options):
    frame, keyword = of_kind(kind)
    result = pr.Model(FORMULA, frame, **keyword, **options).validate()
    assert result.passed, result


@pytest.mark.parametrize("kind", ["trials", "ordinal", "sets"])
def test_arrays_far_from_zero_with_an_aliased_column_pass(kind):
    frame, keyword = of_kind(kind)
    keyword = {key: frame[v].to_numpy() if v in frame else v for key, v in keyword.items()}
    x = np.column_stack([frame.dose + 2000, frame.age * 1e-4, frame.smoker, 2 * frame.smoker])
    result = pr.Model.from_arrays(x, frame.y.to_numpy(), **keyword).validate()
    assert result.passed and "x3" in result.reason, result


@pytest.mark.parametrize("formula", ["y ~ age + each_cut(region)", "y ~ each_cut(age + smoker)"])
def test_each_cut_is_checked_against_a_plain_likelihood(formula):
    result = pr.Model(formula, of_kind("ordinal")[0], ordinal=True).validate()
    assert result.passed and "SciPy" in result.reason, result


def test_trials_with_the_event_as_reference_pass():
    frame, keyword = of_kind("trials")
    assert pr.Model("y ~ age", frame, reference=1, **keyword).validate().passed


def test_a_rare_middle_category_and_no_predictors_pass():
    frame = simulated(2000).assign(y=lambda f: 2 * f.y)
    frame.loc[0, "y"] = 1
    for formula in ("y ~ age + smoker", "y ~ 1"):
        result = pr.Model(formula, frame, ordinal=True).validate()
        assert result.passed, result
