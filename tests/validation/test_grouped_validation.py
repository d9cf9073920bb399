"""validate() with group terms."""

import numpy as np
import pytest
from cases import design_case
from grouped_cases import simulated

import probreg as pr
from probreg.fits.grouped import fit_grouped_mle


@pytest.mark.parametrize(
    ("terms", "classes", "options"),
    [
        ("(1 | a)", 2, {"weights": "count", "offset": "shift"}),
        ("(1 + x | a)", 2, {}),
        ("(1 + I(1000 * (x + 50)) | a)", 2, {}),
        ("(1 + C(w) || a)", 2, {}),
        ("I(2 * x) + (0 + x | b:c)", 2, {}),
        ("(1 | c)", 2, {}),
        ("(1 | outer/a)", 2, {}),
        ("(1 | a)", 3, {}),
        ("each_cut(w) + (1 | a)", 3, {"ordinal": True, "offset": "shift"}),
    ],
)
def test_quadrature_agrees_with_brute_force(terms, classes, options):
    result = pr.Model(f"y ~ x + {terms}", simulated(classes=classes), **options).validate()
    assert result.passed, result
    assert set(result.table.against) == {"brute-force integration"} and len(result.table) == 5


@pytest.mark.parametrize("name", ["cbpp", "toenail", "wine"])
def test_it_passes_where_r_agrees(name):
    rows, answers = design_case(name)
    assert (result := pr.Model(answers["formula"], rows, **answers["options"]).validate()), result


def test_the_grid_finds_the_narrow_peaks_of_huge_counts():
    events = np.random.default_rng(0).integers(10**4, 9 * 10**4, 12)
    rows = {"y": events, "n": np.full(12, 10**5), "g": np.arange(12)}
    assert (result := pr.Model("y ~ (1 | g)", rows, trials="n").validate()), result


def test_laplaces_answer_is_caught(monkeypatch):
    monkeypatch.setattr("probreg.validation.fit_grouped_mle", lambda t, _: fit_grouped_mle(t, 1))
    result = pr.Model("y ~ x + (1 | a)", simulated(levels=60, sd=2.0)).validate()
    assert not result.passed and "differs from brute-force integration" in result.reason


def test_crossed_factors_are_not_vouched_for():
    result = pr.Model("y ~ x + (1 | a) + (1 | b)", simulated()).validate()
    assert not result.passed and "one grouping factor" in result.reason
