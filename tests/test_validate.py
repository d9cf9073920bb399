from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from cases import SEPARATED, UNSEPARATED, reference_model, simulated, two_by_two
from scipy import sparse

import probreg as pr
from probreg import validation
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
    if field == "loglik":
        wrong = replace(fit, loglik=fit.loglik * 1.001)
    else:
        changed = {field: getattr(fit._estimates, field) * 1.001}
        wrong = replace(fit, _estimates=replace(fit._estimates, **changed))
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
        lambda rows, *rest: make_blocks(rows._replace(offset=None), *rest),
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
    assert result.passed and "statsmodels failed (LinAlgError: Singular matrix)" in result.reason
    monkeypatch.setattr(descent_check, "MOST_EPOCHS", 2)
    result = model.validate()
    assert not result.passed and result.reason.startswith("Nothing could be compared")
    assert "Gradient descent did not converge" in result.reason


@pytest.mark.parametrize(
    ("keyword", "reason"), [("weights", "limit of 1,000,000"), ("sampling_weights", "no softmax")]
)
def test_a_softmax_that_statsmodels_cannot_take_is_checked_by_descent(keyword, reason):
    frame = pd.DataFrame({"x": [0, 1] * 3, "y": list("aabbcc"), "n": np.arange(1, 7) * 10**6})
    result = pr.Model("y ~ x", frame, **{keyword: "n"}).validate()
    assert result.passed and reason in result.reason
    assert set(result.table.against) == {"gradient descent"}
