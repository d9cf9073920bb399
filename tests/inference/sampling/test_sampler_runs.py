"""What a run does besides drawing: arguments, seeds, warnings, interrupts, progress and Dask."""

import io
import subprocess
import sys

import arviz_stats
import dask.dataframe as dd
import numpy as np
import pytest
from arviz_stats.base import array_stats
from cases import simulated, two_by_two
from posteriors import beta_of, posterior_of, sample

import probreg as pr
from probreg.backends.rows import PartitionedRows
from probreg.inference.sampling import progress
from probreg.inference.sampling.diagnostics import diagnose
from probreg.inference.sampling.pymc_model import to_pymc
from probreg.results.estimates import Estimates
from probreg.results.idata import make_idata
from probreg.results.uncertainty import Draws

pytestmark = pytest.mark.filterwarnings("error::FutureWarning")
short = pytest.mark.filterwarnings("ignore::probreg.ConvergenceWarning")


@pytest.fixture(scope="module")
def model():
    return posterior_of("y ~ age + smoker", simulated(80))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"draws": 0}, "draws must be a whole number"),
        ({"draws": 100.5}, "draws must be a whole number"),
        ({"chains": True}, "chains must be a whole number"),
        ({"seed": -1}, "seed must be a whole number"),
        ({"sampler": "NUTS"}, "Did you mean 'nuts'"),
        ({"progress": "yes"}, "progress must be"),
        ({"draws": 10**12}, "fewer draws"),
    ],
)
def test_bad_arguments_are_named(model, arguments, message):
    with pytest.raises(pr.DataError, match=message):
        sample(model, **arguments)


@short
@pytest.mark.parametrize("sampler", ["auto", "nuts"])
def test_a_seed_reproduces_the_run(model, sampler):
    first, again, other = (
        sample(model, seed, draws=20, chains=2, sampler=sampler) for seed in (1, 1, 2)
    )
    assert first.theta.shape == (2, 20, 3)
    assert {values.shape for values in first.stats.values()} == {(2, 20)}
    np.testing.assert_array_equal(first.theta, again.theta)
    assert not np.isin(first.theta, other.theta).any()
    assert not np.isin(first.theta[0], first.theta[1]).any()


def test_a_short_run_says_so_in_plain_words(model):
    with pytest.warns(pr.ConvergenceWarning, match="worth only .* more draws") as caught:
        run = sample(model, draws=50, chains=1)
    assert str(caught[0].message) == " ".join(run.problems)
    assert run.sampler != "nuts"


@pytest.mark.parametrize(
    ("sampler", "tick"),
    [("auto", 1), ("auto", 120), ("auto", 170), ("nuts", 1), ("nuts", 120), ("nuts", 520)],
)
def test_ctrl_c_never_returns_a_short_run(model, monkeypatch, sampler, tick):
    ticks = iter(range(1, 10**6))

    def interrupt(self):
        if next(ticks) == tick:
            raise KeyboardInterrupt

    monkeypatch.setattr(progress.ProgressBar, "tick", interrupt)
    with pytest.raises(KeyboardInterrupt):
        sample(model, sampler=sampler)
    assert next(ticks) == tick + 1


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "asked", "delay", "shown"),
    [
        (Terminal, None, 0, True),
        (Terminal, None, 1000, False),
        (Terminal, False, 0, False),
        (io.StringIO, None, 0, False),
        (io.StringIO, True, 1000, True),
    ],
)
def test_progress_shows_for_long_runs_in_a_terminal(
    model, monkeypatch, stream, asked, delay, shown
):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(progress, "_QUIET_SECONDS", delay)
    sample(model, progress=asked)
    printed = sys.stderr.getvalue()
    assert "Sampling" in printed if shown else printed == ""


def test_a_script_needs_no_main_guard_and_prints_nothing_more(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import multiprocessing, probreg as pr\n"
        "multiprocessing.set_start_method('spawn')\n"
        "model = pr.Model.from_arrays([[0], [1], [2], [3]] * 9, [0, 1, 0, 1] * 9)\n"
        "print(model.posterior(seed=1).idata.posterior['beta'].shape)\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("(4, 1000, 1, 2)\n", "")


@pytest.mark.parametrize(("chains", "length"), [(4, 1000), (2, 101), (3, 12), (2, 4)])
def test_diagnostics_equal_arviz(chains, length):
    rng = np.random.default_rng(0)
    draws = rng.standard_normal((chains, length, 6))
    for t in range(1, length):
        draws[:, t] += [0, 0.5, 0.99, -0.7, 0, 0] * draws[:, t - 1]
        repeats = rng.random(chains) < 0.4
        draws[repeats, t, 4] = draws[repeats, t - 1, 4]
    draws[0, :, 5] += 1
    found, axes = diagnose(draws), {"chain_axis": 0, "draw_axis": 1}
    np.testing.assert_allclose(found.r_hat, array_stats.rhat(draws, **axes))
    np.testing.assert_allclose(found.ess_bulk, array_stats.ess(draws, method="bulk", **axes))
    tail = array_stats.ess(draws, method="tail", prob=0.05, **axes)
    np.testing.assert_allclose(found.ess_tail, tail)


def test_idata_names_outcomes_and_terms():
    frame = simulated(200, classes=3).replace({"y": {0: "low", 1: "mid", 2: "top"}})
    model = posterior_of("y ~ age", frame)
    run = sample(model)
    draws = Estimates(model[0].likelihood.parameters, Draws(np.concatenate(run.theta)))
    idata = make_idata(draws, len(run.theta), run.stats)
    beta = idata.posterior["beta"]
    assert beta.dims == ("chain", "draw", "outcome", "term")
    np.testing.assert_array_equal(
        beta.sel(outcome="top", term="age"), beta_of(model, run)[..., 1, 1]
    )
    np.testing.assert_allclose(arviz_stats.rhat(beta).values.ravel(), run.r_hat)
    assert idata.sample_stats["lp"].shape == (4, 1000)
    assert not hasattr(idata, "observed_data")


def test_dask_scores_many_draws_in_each_pass(monkeypatch):
    frame, passes, reduce = simulated(1500), [], PartitionedRows.reduce
    formula, options = "y ~ age + region", {"weights": "count", "offset": "shift"}
    local = posterior_of(formula, frame, **options)
    remote = posterior_of(formula, dd.from_pandas(frame, npartitions=3), **options)
    monkeypatch.setattr(PartitionedRows, "reduce", lambda *a: passes.append(1) or reduce(*a))
    ours, theirs = (beta_of(each, sample(each, seed)) for seed, each in enumerate([remote, local]))
    assert len(passes) < 20
    errors = [array_stats.mcse(each, chain_axis=0, draw_axis=1) for each in (ours, theirs)]
    assert (np.abs((ours - theirs).mean(axis=(0, 1))) < 4 * np.hypot(*errors)).all()


def test_dask_says_what_a_skewed_posterior_costs_and_refuses_nuts():
    remote = posterior_of("y ~ x", dd.from_pandas(two_by_two(exposed=(0, 40)), npartitions=2))
    # The tests turn warnings into errors, so this also shows that the notice comes first.
    with pytest.raises(pr.ProbregWarning, match="at least 2,100 passes"):
        sample(remote)
    with pytest.raises(pr.DataError, match='sampler="nuts" needs the rows in memory'):
        sample(remote, sampler="nuts")
    with pytest.raises(pr.DataError, match=r"to_pymc\(\) needs the rows in memory"):
        to_pymc(*remote)
