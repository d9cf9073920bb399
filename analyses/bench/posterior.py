"""Effective draws a second against Bambi, at 4 chains of 1,000 draws."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd

import probreg as pr
from analyses.bench import bambi_peer, mle, workloads
from analyses.bench.timing import against, figure, row, timed

AGREEMENT = 0.35
READ = """
import statsmodels.api as sm
frame = sm.datasets.anes96.load_pandas().data.astype({"vote": int})
formula = "vote ~ logpopul + selfLR + age + educ + income"
"""
OURS = f"{READ}import probreg\nprint(probreg.Model(formula, frame).posterior(seed=1))"
THEIRS = f"""{READ}import arviz, bambi
x = frame.drop(columns="vote")
model = bambi.Model(formula, frame.assign(**((x - x.mean()) / x.std())), family="bernoulli")
print(arviz.summary(model.fit(tune=500, chains=4, cores=2, progressbar=False, **%r)))
"""


def worst_ess(table):
    return table[["ess_bulk", "ess_tail"]].min(axis=None)


def rate(seconds, ess):
    return f"{figure(ess / seconds)} draws/s"


def gap_in_sds(table, frame, means):
    """Between the posterior means of the numeric slopes."""
    gaps = []
    for name in frame.drop(columns="y").select_dtypes("number"):
        ours = table[table.term == name]
        theirs = np.array(means[name]) / frame[name].std(ddof=0)
        gaps.append(np.abs((ours.estimate - theirs) / ours.std_error).max())
    return max(gaps)


def against_bambi(work, frame, formula):
    def ours():
        fit = pr.Model(formula, frame, ordinal=frame.y.dtype == "category").posterior(seed=1)
        return fit, fit.coefficients()

    seconds, (fit, table) = timed(ours, 8, 3)
    ess = bambi_peer.worst_ess(fit.idata)
    runs = {}
    for sampler in ("nutpie", "NumPyro"):
        run = runs[sampler] = bambi_peer.measure(sampler, workloads.standardised(frame), formula)
        print(f"  {sampler}: {run['ess']:.0f} in {run['seconds']:.1f} s", flush=True)
    sampler = max(runs, key=lambda name: runs[name]["ess"] / runs[name]["seconds"])
    best = runs[sampler]
    if (gap := gap_in_sds(table, frame, best["means"])) > AGREEMENT:
        raise SystemExit(f"{work}: the posterior means differ by {gap:.2f} sds.")
    ratio = ess / seconds / (best["ess"] / best["seconds"])
    theirs = f"Bambi, {sampler}: {rate(best['seconds'], best['ess'])}"
    return work, rate(seconds, ess), theirs, f"{figure(ratio)}×", f"{gap:.1g}"


def new_process():
    def run(script, **environment):
        command = [sys.executable, "-c", script]
        subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)

    peers = {
        f"Bambi, {name}": lambda name=name: run(
            THEIRS % bambi_peer.SAMPLERS[name], **bambi_peer.ONE_THREAD
        )
        for name in ("nutpie", "NumPyro")
    }
    work = "A new process, to a printed posterior of anes96"
    return against(work, lambda: run(OURS), peers, budget=25)


def million_rows():
    x, y = workloads.arrays(1_000_000, 42, 2, factors=(4, 6))
    seconds, table = timed(
        lambda: pr.Model.from_arrays(x, y).posterior(draws=500, seed=1).coefficients()
    )
    work = f"Posterior, 1,000,000 × 50, to {worst_ess(table):,.0f} effective draws"
    return row(work, seconds, "statsmodels' MLE", timed(lambda: mle.statsmodels(x, y)).seconds)


def ordered(frame, formula):
    return frame.assign(y=pd.Categorical(frame.y, ordered=True)), formula


def rows():
    pr.Model("y ~ age", workloads.election("vote")[0]).posterior(seed=1)
    cases = {
        "2 classes, 300 × 7": workloads.simulated(300, 5, 2, factors=(3,)),
        "2 classes, anes96": workloads.election("vote"),
        "7 classes, anes96": workloads.election("PID"),
        "7 ordered classes, anes96": ordered(*workloads.election("PID")),
        "2 classes, 20,000 × 25": workloads.simulated(20_000, 17, 2, factors=(4, 6)),
        "5 classes, 10,000 × 15": workloads.simulated(10_000, 7, 5, factors=(4, 6)),
    }
    for name, data in cases.items():
        yield against_bambi(f"Posterior, {name}", *data)
    yield new_process()
    yield million_rows()
