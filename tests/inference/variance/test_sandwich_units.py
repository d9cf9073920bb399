"""Sandwich errors by unit. The numbers from R are those of sandwich, survival and ordinal."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from cases import design_case, simulated

import probreg as pr

pytestmark = pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
CBPP, INFERT = "incidence ~ period", "case ~ spontaneous + induced"


def errors(model, **options):
    return model.mle(**options).coefficients().std_error.to_numpy()


@pytest.mark.parametrize("partitions", [None, 3])
def test_a_row_of_trials_is_one_unit(partitions):
    frame = design_case("cbpp")[0]
    model = pr.Model(
        CBPP, dd.from_pandas(frame, partitions) if partitions else frame, trials="size"
    )
    robust = [0.275026064652, 0.399225957776, 0.508112895013, 0.426373757857]
    by_herd = [0.284679022707, 0.454997807277, 0.513046583753, 0.401577675161]
    assert errors(model, robust=True) == pytest.approx(robust, rel=1e-6)
    assert errors(model, cluster="herd") == pytest.approx(by_herd, rel=1e-6)


def test_a_set_is_one_unit():
    model = pr.Model(
        INFERT, design_case("infert")[0].sample(frac=1, random_state=0), sets="stratum"
    )
    assert errors(model, robust=True) == pytest.approx([0.401971461188, 0.384615054757], rel=1e-6)
    # coxph has no factor G/(G-1).
    pooled = np.array([0.370138266867, 0.393961770661]) * (63 / 62) ** 0.5
    assert errors(model, cluster="pooled.stratum") == pytest.approx(pooled, rel=1e-6)


def test_ordered_outcomes():
    model = pr.Model("rating ~ temp + contact", design_case("wine")[0], ordinal=True)
    assert errors(model, robust=True) == pytest.approx([0.485559543051, 0.490246235631], rel=1e-5)
    assert errors(model, cluster="judge") == pytest.approx([0.35390152095, 0.43439775753], rel=1e-5)
    cutpoints = model.mle(robust=True).cutpoints().std_error.to_numpy()
    assert cutpoints == pytest.approx([0.52323857, 0.45310597, 0.54339329, 0.68331677], rel=1e-5)


def test_a_count_repeats_a_row_of_trials_or_a_set():
    herds = design_case("cbpp")[0].assign(count=lambda f: 1 + f.index % 3)
    repeated = herds.loc[herds.index.repeat(herds["count"])]
    assert errors(pr.Model(CBPP, herds, trials="size", weights="count"), robust=True) == (
        pytest.approx(errors(pr.Model(CBPP, repeated, trials="size"), robust=True))
    )
    women = design_case("infert_pooled")[0].assign(count=lambda f: 1 + f.stratum % 2)
    again = pd.concat([women, women[women["count"] == 2].assign(stratum=lambda f: -f.stratum)])
    assert errors(pr.Model(INFERT, women, sets="stratum", weights="count"), robust=True) == (
        pytest.approx(errors(pr.Model(INFERT, again, sets="stratum"), robust=True))
    )


def test_a_sampling_weight_scales_the_score_of_a_row_of_trials():
    frame = design_case("menarche")[0].assign(w=lambda f: 0.5 + f.index % 4)
    table = (
        pr.Model("Menarche ~ Age", frame, trials="Total", sampling_weights="w").mle().coefficients()
    )
    x, (n, events, w) = (
        np.c_[np.ones(25), frame.Age],
        frame[["Total", "Menarche", "w"]].to_numpy().T,
    )
    p = 1 / (1 + np.exp(-x @ table.estimate.to_numpy()))
    influence = (x.T * w * (events - n * p)).T @ np.linalg.inv(x.T * w * n * p * (1 - p) @ x)
    assert table.std_error.to_numpy() == pytest.approx(np.linalg.norm(influence, axis=0))


def test_a_set_may_not_straddle_clusters():
    frame = design_case("infert")[0].assign(site=lambda f: f.stratum % 10)
    frame.loc[frame.index[frame.stratum == 7][-1], "site"] = 3
    with pytest.raises(pr.DataError, match="set 7 has rows in more than one cluster of 'site'"):
        pr.Model(INFERT, frame, sets="stratum").mle(cluster="site")


@pytest.mark.parametrize("stray", ["Site 1", "site 1 ", "n/a"])
def test_cluster_labels_are_checked_in_arrays_and_across_partitions(stray):
    frame = simulated(200).assign(site=lambda f: [f"site {i // 10}" for i in f.index])
    frame.loc[190:, "site"] = stray
    with pytest.raises(pr.DataError, match=repr(stray)):
        pr.Model("y ~ age", frame).mle(cluster=frame.site.to_numpy())
    with pytest.raises(pr.DataError, match=repr(stray)):
        pr.Model("y ~ age", dd.from_pandas(frame, 2)).mle(cluster="site")
