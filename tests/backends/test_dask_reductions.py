"""Scores and checks of a Dask frame are reduced where the rows lie."""

import functools
import pickle

import dask
import dask.dataframe
import matplotlib
import numpy as np
import pandas as pd
import pytest
from cases import simulated
from sklearn import metrics

import probreg as pr
from probreg.results.checks import loo

matplotlib.use("Agg")


def lazy(frame):
    return dask.dataframe.from_pandas(frame, npartitions=2)


@functools.cache
def model_of(rows):
    return pr.Model("y ~ age + dose", lazy(simulated(rows)))


def largest_reply(monkeypatch, job):
    """In bytes, of all that the workers send back in one round trip."""
    sizes, compute = [], dask.compute

    def measured(*tasks, **options):
        results = compute(*tasks, **options)
        sizes.append(len(pickle.dumps(results)))
        return results

    with monkeypatch.context() as patch:
        patch.setattr(dask, "compute", measured)
        job()
    return max(sizes)


@pytest.mark.parametrize("name", ["evaluate", "new rows", "report", "one_vs_rest", "loo"])
@pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
def test_replies_do_not_grow_with_the_rows(monkeypatch, tmp_path, name):
    # So few draws make many rows doubtful by chance, and each refit takes seconds.
    monkeypatch.setattr(loo, "_MOST_REMOTE_REFITS", 2)

    def job(rows):
        model = model_of(rows)
        if name == "loo":
            return model.posterior(draws=150, chains=1, seed=1).loo
        fit = model.mle()
        return {
            "evaluate": fit.evaluate,
            "new rows": lambda: fit.evaluate(lazy(simulated(rows))),
            "report": lambda: fit.report(tmp_path / "report.html"),
            "one_vs_rest": lambda: model.one_vs_rest().evaluate(),
        }[name]

    small, large = (largest_reply(monkeypatch, job(rows)) for rows in (30_000, 90_000))
    # A few doubtful rows may come back for LOO to refit.
    assert large < 1.2 * small + 5_000


@pytest.mark.parametrize(("classes", "formula"), [(2, "y ~ age + dose"), (3, "y ~ shift")])
def test_binned_scores_are_within_their_bound(classes, formula):
    frame = simulated(20_000, classes)
    fit = pr.Model(formula, frame, weights="count").mle()
    p, weights = fit.predict_proba().to_numpy(), {"sample_weight": frame["count"]}
    scores = fit.evaluate(lazy(frame))
    auc = metrics.roc_auc_score(
        frame.y, p[:, 1] if classes == 2 else p, multi_class="ovr", **weights
    )
    assert scores.auc == pytest.approx(auc, abs=2e-5)
    assert scores.log_loss == pytest.approx(metrics.log_loss(frame.y, p, **weights), rel=1e-12)
    confusion = metrics.confusion_matrix(frame.y, p.argmax(axis=1), **weights)
    np.testing.assert_array_equal(scores.confusion, confusion)


def test_a_heavy_tie_and_a_part_with_no_events_keep_the_auc():
    rng = np.random.default_rng(0)
    x = np.maximum(rng.normal(size=12_000), 0)
    frame = pd.DataFrame({"x": x, "y": (rng.logistic(size=len(x)) < x - 3) * 1}).sort_values("y")
    scores = pr.Model("y ~ x", lazy(frame.reset_index(drop=True))).mle().evaluate()
    assert scores.auc == pytest.approx(metrics.roc_auc_score(frame.y, frame.x), abs=2e-5)


def test_what_needs_every_row_is_refused_by_name():
    model = model_of(2_000)
    with pytest.raises(pr.DataError, match=r"validate\(\).*compute\(\)"):
        model.validate()
    with pytest.raises(pr.DataError, match=r"to_arviz\(\).*compute\(\)"):
        model.posterior(seed=1).to_arviz()
