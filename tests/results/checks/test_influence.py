"""Influence, against R and against deleting each unit and fitting again."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from cases import design_case

import probreg as pr


def made_up(rows=240, seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, rows))
    latent = a - 0.5 * b + rng.logistic(size=rows)
    columns = {"y": 1 * (latent > 0), "k": np.digitize(latent, [-1, 1]), "a": a, "b": b}
    return pd.DataFrame(columns | {"s": np.arange(rows) % 60, "w": rng.integers(1, 4, rows)})


def test_birthwt_agrees_with_r():
    frame, answers = design_case("birthwt_diagnostics")
    table = pr.Model(answers["formula"], frame).mle().influence()
    assert list(table) == list(answers["rows"])
    for name, expected in answers["rows"].items():
        assert table[name].to_numpy() == pytest.approx(expected, rel=1e-4)


def test_trials_agree_with_statsmodels():
    frame = design_case("menarche")[0]
    counts = np.column_stack([frame.Menarche, frame.Total - frame.Menarche])
    glm = sm.GLM(counts, sm.add_constant(frame.Age), sm.families.Binomial()).fit(tol=1e-12)
    table = pr.Model("Menarche ~ Age", frame, trials="Total").mle().influence()
    h, pearson = glm.get_hat_matrix_diag(), glm.resid_pearson
    expected = [h, pearson**2 * h / (1 - h) ** 2 / 2, glm.resid_deviance, pearson]
    assert table.to_numpy() == pytest.approx(np.transpose(expected), rel=1e-5)


@pytest.mark.parametrize(
    ("formula", "options", "method"),
    [
        ("k ~ a + b", {}, "mle"),
        ("k ~ a + b", {"ordinal": True}, "mle"),
        ("y ~ a + b", {"sets": "s"}, "mle"),
        ("y ~ a", {"sampling_weights": "w", "offset": "b"}, "mle"),
        ("y ~ 0 + a + b", {}, "map"),
    ],
)
def test_cooks_distance_is_the_move_on_deletion(formula, options, method):
    """Near the maximum, the squared move in standard errors is twice the fall in the objective."""
    frame, prior = made_up(), [pr.Normal(0, 0.5)] * (method == "map")

    def fitted(rows):
        return getattr(pr.Model(formula, rows, **options), method)(*prior)

    def objective(fit):
        loss = fit.evaluate(frame).log_loss * (sets if "sets" in options else len(frame))
        return loss + len(prior) * 2 * (fit.coefficients().estimate ** 2).sum()

    sets = (frame.groupby("s").y.nunique() == 2).sum()
    fit = fitted(frame)
    table = fit.influence()
    size = len(fit.coefficients()) + 2 * ("ordinal" in options)
    for row in table.dropna().index[:5]:
        gone = frame.s == frame.s[row] if "sets" in options else frame.index == row
        moved = 2 * (objective(fitted(frame[~gone])) - objective(fit))
        assert table.cooks_distance[row] * size == pytest.approx(moved, rel=0.1)
    if method == "mle":
        units = table.groupby(frame.s).first() if "sets" in options else table
        assert units.leverage.sum() == pytest.approx(size)


def test_sets_of_one_case_agree_with_the_softmax_they_are():
    frame = made_up()
    long = frame.loc[frame.index.repeat(3)].reset_index(names="id").assign(option=[0, 1, 2] * 240)
    long = long.assign(y=1 * (long.k == long.option), one=long.option == 1, two=long.option == 2)
    long = long.astype({"one": int, "two": int})
    ours = pr.Model("y ~ one + two + one:a + two:a", long, sets="id").mle().influence()
    softmax = pr.Model("k ~ a", frame).mle().influence()
    assert ours[long.y == 1].to_numpy() == pytest.approx(softmax.abs().to_numpy(), rel=1e-5)


def test_groups_follow_deletion():
    frame, formula = design_case("cbpp")[0], "incidence ~ C(period) + (1 | herd)"
    fit = pr.Model(formula, frame, trials="size").mle()
    table, p = fit.influence(), fit.predict_proba()[1]
    pearson = (frame.incidence - frame["size"] * p) / np.sqrt(frame["size"] * p * (1 - p))
    assert table.pearson_residual.to_numpy() == pytest.approx(pearson.to_numpy())
    assert 4 < table.leverage.sum() < 4 + 15
    inverse = np.linalg.inv(fit._estimates.uncertainty.covariance)
    for row in table.cooks_distance.nlargest(3).index:
        beta = pr.Model(formula, frame.drop(row), trials="size").mle().coefficients().estimate
        move = fit._parameters.to_working((beta - fit.coefficients().estimate).to_numpy())
        ratio = table.cooks_distance[row] / (move @ inverse @ move / 4)
        assert 0.5 < ratio < 2


def test_a_count_is_repeated_rows_and_a_dropped_row_is_nan():
    frame = made_up().set_axis([f"p{i}" for i in range(240)])
    frame.loc["p3", "a"], frame.loc["p5", "w"] = np.nan, 0
    table = pr.Model("k ~ a + b", frame, weights="w").mle().influence()
    repeated = pr.Model("k ~ a + b", frame.loc[frame.index.repeat(frame.w)]).mle().influence()
    pd.testing.assert_frame_equal(table, repeated.groupby(level=0).first().reindex(frame.index))
    assert table.loc[["p3", "p5"]].isna().all(axis=None)


def test_every_source_of_rows_gives_one_answer(tmp_path):
    dd = pytest.importorskip("dask.dataframe")
    frame = made_up()
    model = pr.Model("y ~ a + b", frame)
    fit = model.mle()
    fit.save(tmp_path / "fit")
    others = [
        pr.Model("y ~ a + b", dd.from_pandas(frame, 3)).mle(),
        pr.Model.from_arrays(frame[["a", "b"]].to_numpy(), frame.y).mle(),
        pr.load(tmp_path / "fit", data=frame),
        model.mle(robust=True),
        model.gradient_descent(),
    ]
    for other in others:
        assert np.asarray(other.influence()) == pytest.approx(fit.influence().to_numpy(), rel=1e-3)
        assert other.vif().gvif.to_numpy() == pytest.approx(fit.vif().gvif.to_numpy(), rel=1e-3)
        test = other.goodness_of_fit().statistic[0]
        assert test == pytest.approx(fit.goodness_of_fit().statistic[0], rel=1e-3)
        assert other.diagnose().passed
    with pytest.raises(pr.DataError, match=r"influence\(\) needs the training rows"):
        pr.load(tmp_path / "fit").influence()


def test_separated_and_aliased_terms_leave_the_other_rows_as_they_were():
    frame = made_up().assign(rare=lambda d: 1 * ((d.index < 20) & (d.y == 1)), one=1.0)
    with pytest.warns(pr.ProbregWarning):
        table = pr.Model("y ~ a + rare + one", frame).mle().influence()
    rest = pr.Model("y ~ a", frame[frame.rare == 0]).mle().influence()
    pd.testing.assert_frame_equal(table[frame.rare == 0], rest, rtol=1e-5)
    assert table[frame.rare == 1].to_numpy() == pytest.approx(0)


def test_wholly_separated_sets_are_fitted_exactly():
    frame = made_up().assign(perfect=lambda d: d.y + 0.01 * d.a)
    with pytest.warns(pr.SeparationWarning):
        table = pr.Model("y ~ a + perfect", frame, sets="s").mle().influence()
    is_fitted = frame.groupby("s").y.transform("nunique") == 2
    assert table[is_fitted].to_numpy() == pytest.approx(0)


def test_a_row_that_alone_decides_a_coefficient_has_no_cooks_distance():
    frame = pd.DataFrame({"y": [3, 9], "n": [20, 10], "x": [0, 1]})
    table = pr.Model("y ~ x", frame, trials="n").mle().influence()
    assert table.leverage.to_numpy() == pytest.approx(1)
    assert table.cooks_distance.isna().all()
