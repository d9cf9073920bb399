"""Simulation-based calibration (Talts et al. 2018) of probreg's own transitions.

Draw coefficients from the prior and outcomes from the model, then rank the true values among the
posterior's draws. A right sampler gives uniform ranks. The default sampler chooses its transition
from the data, so each scenario keeps the data sets that led to its transition: a choice that
depends on the data alone leaves the ranks uniform.

This check alone misses a small bias. The tests compare the samplers with quadrature too.

Run: python analyses/calibration.py [data sets]
"""

import itertools
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import special, stats

import probreg as pr

FIGURE = Path(__file__).resolve().parents[1] / "docs" / "figures" / "calibration.png"
TERMS = ("Intercept", "x0", "x1")
DRAWS, THINNING, RANKS, BINS = 200, 8, 100, 10


class Scenario(NamedTuple):
    """`transition` is a phrase from the summary's account of the sampler."""

    likelihood: str
    classes: int
    transition: str
    rows: int
    prior_sd: float


SCENARIOS = [
    Scenario("Bernoulli", 2, "Hamiltonian", 25, 2.5),
    Scenario("Bernoulli", 2, "Metropolis-Hastings", 500, 0.7),
    Scenario("Categorical", 3, "Hamiltonian", 40, 2.0),
    Scenario("Categorical", 3, "Metropolis-Hastings", 1000, 0.5),
]


def log_probabilities(x, beta):
    """(..., rows, classes), written apart from the package's own likelihood."""
    logits = np.insert(x, 0, 1, axis=1) @ beta.swapaxes(-1, -2)
    return special.log_softmax(np.insert(logits, 0, 0, axis=-1), axis=-1)


def ranks_of_one(scenario, rng):
    """Of each coefficient and of the log-likelihood. None if the data set is not kept."""
    shared = rng.standard_normal(scenario.rows)
    x = np.column_stack([shared, shared + rng.standard_normal(scenario.rows) > 0.5])
    truth = rng.normal(0, scenario.prior_sd, (scenario.classes - 1, len(TERMS)))
    logs = log_probabilities(x, truth)
    y = (logs + rng.gumbel(size=logs.shape)).argmax(axis=1)
    if len(set(y)) < scenario.classes:
        return None
    prior = dict.fromkeys(TERMS, pr.Normal(0, scenario.prior_sd))
    fit = pr.Model.from_arrays(x, y).posterior(prior, draws=DRAWS, seed=int(rng.integers(2**31)))
    if scenario.transition not in " ".join(str(fit).split()):
        return None
    draws = fit.idata.posterior["beta"].to_numpy()[:, ::THINNING].reshape(-1, *truth.shape)
    betas = np.concatenate([truth[None], draws[: RANKS - 1]])
    logliks = log_probabilities(x, betas)[:, np.arange(len(y)), y].sum(axis=1)
    quantities = np.column_stack([betas.reshape(RANKS, -1), logliks])
    return (quantities[1:] < quantities[0]).sum(axis=0)


def simulate(scenario, data_sets, rng):
    """(data sets, quantities) ranks, and how many data sets were drawn to keep that many."""
    kept = []
    for drawn in itertools.count(1):
        if (ranks := ranks_of_one(scenario, rng)) is not None:
            kept.append(ranks)
        if len(kept) == data_sets:
            return np.array(kept), drawn


def summarise(scenario, ranks, drawn):
    counts = [np.bincount(each * BINS // RANKS, minlength=BINS) for each in ranks.T]
    coefficients = ranks[:, :-1]
    return {
        "likelihood": scenario.likelihood,
        "transition": scenario.transition,
        "kept": len(ranks),
        "drawn": drawn,
        "90% coverage": ((coefficients >= 0.05 * RANKS) & (coefficients < 0.95 * RANKS)).mean(),
        "quantities": len(counts),
        "smallest p": stats.chisquare(counts, axis=1).pvalue.min(),
    }


def draw(axes, scenario, ranks):
    levels = np.arange(RANKS + 1) / RANKS
    excess = (ranks[..., None] < np.arange(RANKS + 1)).mean(axis=0) - levels
    band = stats.kstwo.ppf(0.95, len(ranks))
    axes.axhspan(-band, band, color="0.92", label="95% band for one curve")
    axes.plot(levels, excess[:-1].T, color="C0", linewidth=0.8)[0].set_label("Coefficients")
    axes.plot(levels, excess[-1], color="C1", label="Log-likelihood")
    axes.set_title(f"{scenario.likelihood}, {scenario.transition}, {scenario.rows:,} rows", size=10)
    axes.set(xlim=(0, 1), ylim=(-1.8 * band, 1.8 * band))


def main(data_sets=500):
    # The runs are short on purpose.
    warnings.simplefilter("ignore", pr.ConvergenceWarning)
    figure, table = Figure(figsize=(8, 5.5), layout="constrained"), []
    panels = figure.subplots(2, 2, sharex=True, sharey=True).ravel()
    for seed, (scenario, axes) in enumerate(zip(SCENARIOS, panels, strict=True)):
        ranks, drawn = simulate(scenario, data_sets, np.random.default_rng(seed))
        table.append(summarise(scenario, ranks, drawn))
        draw(axes, scenario, ranks)
    panels[0].legend(frameon=False, fontsize=8, ncols=2, loc="upper center", borderaxespad=0)
    figure.suptitle(f"Simulation-based calibration, {data_sets} data sets in each panel")
    figure.supxlabel("Rank of the true value among the draws, as a fraction", size=10)
    figure.supylabel("Share of ranks below, less the uniform's", size=10)
    FIGURE.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(FIGURE, dpi=150)
    print(pd.DataFrame(table).round(3).to_string(index=False))
    print(f"Each p is a chi-squared test that one quantity's ranks are uniform over {BINS} bins.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
