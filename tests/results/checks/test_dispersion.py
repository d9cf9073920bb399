"""Overdispersion of trials is said where it is clear, and nowhere else."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from cases import design_case
from scipy import special

import probreg as pr

CBPP = "incidence ~ period"
FITS = {"mle": {}, "map": {}, "firth": {}, "gradient_descent": {}, "posterior": {"seed": 1}}


def printed(fit):
    return " ".join(str(fit).split())


def report(fit, folder):
    fit.report(folder / "report.html")
    return (folder / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("method", FITS)
def test_every_fit_says_so_even_when_saved(method, tmp_path):
    model = pr.Model(CBPP, design_case("cbpp")[0], trials="size")
    getattr(model, method)(**FITS[method]).save(tmp_path / "fit.probreg")
    text = printed(pr.load(tmp_path / "fit.probreg"))
    for words in ("overdispersed", "113.9 on 52 df", "robust=True", "cluster="):
        assert words in text


def test_a_comparison_says_so_once():
    model = pr.Model(CBPP, design_case("cbpp")[0], trials="size")
    assert printed(pr.compare(model.mle(), model.map())).count("113.9 on 52 df") == 1


@pytest.mark.parametrize("partitions", [None, 3])
def test_pearsons_statistic_is_that_of_glm(partitions):
    frame, answers = design_case("menarche")
    data = dd.from_pandas(frame, partitions) if partitions else frame
    found = pr.Model(answers["formula"], data, trials="Total").map()._dispersion()
    assert found[:2] == pytest.approx((answers["pearson"], answers["residual_df"]), rel=1e-6)


def test_counted_rows_are_repeated_and_empty_rows_and_aliased_terms_are_not_counted():
    frame = design_case("cbpp")[0].assign(count=2, one=1.0)
    frame = pd.concat([frame, frame[:3].assign(incidence=0, size=0)], ignore_index=True)
    fit = pr.Model(CBPP + " + one", frame, trials="size", weights="count").map()
    assert "227.8 on 108 df" in printed(fit)


def test_the_report_has_the_check(tmp_path):
    model = pr.Model(CBPP, design_case("cbpp")[0], trials="size")
    assert "Warning. The counts are overdispersed" in report(model.mle(), tmp_path)
    robust = model.mle(robust=True)
    assert "overdispersed" not in printed(robust)
    assert "113.9 on 52 df, which the sandwich errors allow for" in report(robust, tmp_path)
    healthy = pr.Model("Menarche ~ Age", design_case("menarche")[0], trials="Total").mle()
    assert "no clear sign of it" in report(healthy, tmp_path)


@pytest.mark.parametrize(
    ("y", "n", "reason"),
    [
        ([0, 1, 1, 0, 1] * 8 + [0, 30], [1] * 40 + [30, 30], "one trial"),
        ([3, 9], [20, 10], "every row"),
    ],
)
def test_some_data_are_not_judged(y, n, reason, tmp_path):
    frame = pd.DataFrame({"y": y, "n": n, "x": np.arange(len(y))})
    fit = pr.Model("y ~ x", frame, trials="n").mle()
    assert "overdispersed" not in printed(fit)
    assert reason in report(fit, tmp_path).partition("Overdispersion")[2][:150]


@pytest.mark.parametrize(("intercept", "slope", "most"), [(0, 1, 4), (0, 5, 50), (-5, 1, 20)])
def test_it_is_quiet_on_binomial_counts_however_sparse(intercept, slope, most):
    rng = np.random.default_rng(0)
    for _ in range(40):
        x, n = rng.normal(size=100), rng.integers(1, most, 100)
        y = rng.binomial(n, special.expit(intercept + slope * x))
        assert "overdispersed" not in printed(pr.Model.from_arrays(x, y, trials=n).mle())


def test_a_strong_prior_is_not_taken_for_overdispersion():
    model = pr.Model("Menarche ~ Age", design_case("menarche")[0], trials="Total")
    assert "overdispersed" not in printed(model.map({"Age": pr.Normal(0, 0.01)}))


def test_it_is_seen_beside_a_separated_level():
    frame = design_case("cbpp")[0]
    frame = pd.concat([frame, frame[:2].assign(period="p5", incidence=0)], ignore_index=True)
    with pytest.warns(pr.SeparationWarning):
        assert "113.9 on 53 df" in printed(pr.Model(CBPP, frame, trials="size").mle())
