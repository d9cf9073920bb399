from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from cases import SEPARATED, UNSEPARATED, reference_model, simulated, two_by_two
from scipy import sparse

import probreg as pr
from probreg import validation
from probreg.data.formula.encoder import FormulaEncoder
from probreg.data.schema import Schema
from probreg.inference import descent_check
from probreg.likelihood import likelihood

FORMULA = "y ~ age + dose + smoker + region"


def assert_full_agreement(result, peer):
    assert result.passed is True, result
    assert result.table.against.unique().tolist() == [f"statsmodels {peer}", "gradient descent"]
    assert (result.table.gap <= result.table.tolerance).all()


@pytest.mark.parametrize("name", UNSEPARATED)
def test_reference_cases_pass(name):
    result = reference_model(name)[0].validate()
    assert result.passed and len(result.table) == 8, result


@pytest.mark.parametrize(("outcome", "peer"), [("PID", "MNLogit"), ("vote", "Logit")])
def test_anes96_passes(outcome, peer):
    frame = sm.datasets.anes96.load_pandas().data.astype({outcome: int})
    result = pr.Model(f"{outcome} ~ popul + selfLR + age + educ + income", frame).validate()
    assert_full_agreement(result, peer)
    assert "Validation passed" in str(result)
    assert max(map(len, str(result).splitlines())) <= 80


@pytest.mark.parametrize(
    ("classes", "options", "peer"),
    [
        (2, {"offset": "shift"}, "Logit"),
        (2, {"weights": "count", "offset": "shift", "reference": 1}, "GLM"),
        (2, {"sampling_weights": "dose"}, "GLM"),
        (3, {"weights": "count", "reference": 2}, "MNLogit"),
        (3, {"sampling_weights": "dose"}, "MNLogit"),
    ],
)
def test_options_reach_statsmodels(classes, options, peer):
    frame = simulated(classes=classes)
    frame.loc[3, "age"] = np.nan
    assert_full_agreement(pr.Model(FORMULA, frame, **options).validate(), peer)


def test_sparse_rows_with_no_intercept_pass():
    frame = simulated(classes=3)
    x = sparse.csr_array(frame[["smoker", "dose"]].to_numpy())
    assert_full_agreement(pr.Model.from_arrays(x, frame.y, intercept=False).validate(), "MNLogit")


def test_aliased_terms_are_left_out():
    result = pr.Model(FORMULA + " + I(2 * age)", simulated(classes=3)).validate()
    assert_full_agreement(result, "MNLogit")
    assert "I(2 * age)" in result.reason


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("field", "failing"),
    [
        ("theta", {"coefficients", "probabilities"}),
        ("covariance", {"standard errors"}),
        ("loglik", {"log-likelihood"}),
    ],
)
def test_a_slightly_wrong_fit_fails(monkeypatch, classes, field, failing):
    model = pr.Model(FORMULA, simulated(classes=classes))
    fit = model.mle()
    record, point = fit._record, fit._estimates.uncertainty
    if field == "loglik":
        record = replace(record, loglik=fit.loglik * 1.001)
    else:
        point = replace(point, **{field: getattr(point, field) * 1.001})
        record = replace(record, estimates=replace(record.estimates, uncertainty=point))
    wrong = replace(fit, _record=record)
    monkeypatch.setattr(validation, "fit_mle", lambda training: wrong)
    result = model.validate()
    assert not result.passed and "differs from statsmodels" in result.reason
    for _, rows in result.table.groupby("against"):
        assert set(rows.quantity[~rows.passed]) == failing


def test_statsmodels_catches_a_fault_that_gradient_descent_shares(monkeypatch):
    make_blocks = likelihood.make_blocks
    monkeypatch.setattr(
        likelihood,
        "make_blocks",
        lambda parameters, rows: make_blocks(parameters, rows._replace(offset=None)),
    )
    result = pr.Model(FORMULA, simulated(), offset="shift").validate()
    assert not result.passed and "differs from statsmodels Logit by" in result.reason


@pytest.mark.parametrize("name", [*SEPARATED, None])
def test_under_separation_there_is_nothing_to_compare(name):
    model = reference_model(name)[0] if name else pr.Model("y ~ x", two_by_two((10, 20), (8, 8)))
    result = model.validate()
    assert result.passed is False and result.table.empty
    assert "No finite maximum-likelihood estimate" in result.reason


def test_statsmodels_is_blamed_for_its_own_trouble_with_raw_powers():
    frame = simulated().assign(year=lambda rows: 2000 + rows.age.round() % 20)
    result = pr.Model("y ~ year + I(year**2) + I(year**3)", frame).validate()
    assert_full_agreement(result, "Logit")
    assert "On the columns as they are, statsmodels" in result.reason


def test_failures_of_the_other_tools_are_reported_as_theirs(monkeypatch):
    def singular(*arguments, **keywords):
        raise np.linalg.LinAlgError("Singular matrix")

    monkeypatch.setattr(sm.Logit, "fit", singular)
    model = pr.Model(FORMULA, simulated())
    result = model.validate()
    assert not result.passed and "no independent program" in result.reason
    assert "statsmodels failed (LinAlgError: Singular matrix)" in result.reason
    monkeypatch.setattr(descent_check, "MOST_EPOCHS", 2)
    result = model.validate()
    assert not result.passed and result.reason.startswith("Nothing could be compared")
    assert "Gradient descent did not converge" in result.reason


@pytest.mark.parametrize("keyword", ["weights", "sampling_weights"])
def test_a_softmax_with_huge_weights_passes(keyword):
    frame = pd.DataFrame({"x": [0, 1] * 3, "y": list("aabbcc"), "n": np.arange(1, 7) * 10**6})
    assert_full_agreement(pr.Model("y ~ x", frame, **{keyword: "n"}).validate(), "MNLogit")


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("keyword", ["weights", "sampling_weights"])
def test_broken_weights_fail(monkeypatch, classes, keyword):
    observations = Schema.observations

    def broken(schema, sample):
        return observations(schema, sample)._replace(weights=sample.weights[::-1])

    monkeypatch.setattr(Schema, "observations", broken)
    result = pr.Model(FORMULA, simulated(classes=classes), **{keyword: "count"}).validate()
    assert not result.passed and "differs from statsmodels" in result.reason


@pytest.mark.parametrize("options", [{}, {"weights": "count"}, {"sampling_weights": "dose"}])
@pytest.mark.parametrize("formula", [FORMULA, "y ~ region", "y ~ poly(age, 2)"])
def test_an_encoder_with_its_columns_reversed_fails(monkeypatch, formula, options):
    matrix = FormulaEncoder.matrix
    monkeypatch.setattr(FormulaEncoder, "matrix", lambda *given: matrix(*given)[:, ::-1])
    result = pr.Model(formula, simulated(), **options).validate()
    assert not result.passed and "differs from statsmodels" in result.reason


def awkward_frame():
    frame = simulated(250).set_axis([7] * 250)
    frame["age"] = frame.age.mask(np.arange(250) % 40 == 0)
    frame["count"] -= np.arange(250) % 50 == 1
    return frame.assign(
        **{"class": frame.dose, "µg": frame.dose, "body mass": frame["shift"]},
        declared=pd.Categorical(frame.region, ["unused", "south", "east", "north"]),
        log=frame.dose,
        text=frame.region.astype("string"),
        flag=frame.smoker.astype("boolean"),
        boxed=frame.dose.astype(object),
        small=(frame["count"] * 40).astype("int8"),
        single=frame.dose.round(1).astype("float32"),
    )


@pytest.mark.parametrize("options", [{}, {"weights": "count"}, {"sampling_weights": "count"}])
@pytest.mark.parametrize(
    "terms",
    [
        "1",
        "center(age):smoker + scale(dose) + standardize(shift)",
        "poly(age, 2):region + poly(dose, 2, raw=True)",
        "bs(age, df=4) + I(dose > dose.median())",
        "cr(age, df=4)",
        "I((age > 50) + (dose > 1)) + I(~flag) + log(log) + np.where(shift > 0, 'up', 'down')",
        "0 + declared * flag + boxed",
        "C(text, contr.sum) + C(smoker) + sqrt(dose) + age.fillna(50)",
        "log(`class`) + I(µg ** 2) + `body mass` + I(small ** 2)",
        "I(single > 0.3) + I(region == 'north') + pd.cut(age, [-99, 0, 45, 55, 200])",
    ],
)
def test_formulas_and_dtypes_that_formulaic_misreads_pass(terms, options):
    result = pr.Model(f"y ~ {terms}", awkward_frame(), **options).validate()
    assert result.passed, result


def test_a_dot_a_callers_function_and_a_frame_of_predictors_pass():
    def halved(x):
        return x / 2

    frame = simulated().rename(columns={"dose": "daily dose"})
    assert pr.Model("y ~ . - shift", frame, weights="count").validate()
    assert pr.Model("I(y == 0) ~ halved(age)", frame).validate()
    assert pr.Model.from_arrays(frame[["daily dose", "region"]], frame.y).validate()
