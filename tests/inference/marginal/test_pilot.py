"""A fit that starts from a sample of the groups ends where one that does not ends."""

import pytest
from grouped_cases import simulated
from numpy.testing import assert_allclose

import probreg as pr
from probreg.inference.marginal import likelihood as module


@pytest.mark.parametrize("method", ["mle", "map"])
@pytest.mark.parametrize("terms", ["x + w", "x + is_early"], ids=["typical", "sample lacks a term"])
def test_the_start_leaves_the_answer_alone(method, terms, monkeypatch):
    frame = simulated(rows=18_000, levels=1_500).eval("is_early = a < 50")

    def table():
        return getattr(pr.Model(f"y ~ {terms} + (1 | a)", frame), method)().coefficients()

    whole = table()
    monkeypatch.setattr(module, "_LOGITS_IN_A_RUN", 1_000)
    started = table()
    assert_allclose(started.estimate, whole.estimate, atol=1e-5)
    assert_allclose(started.std_error, whole.std_error, rtol=5e-4)
