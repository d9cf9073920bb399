"""Simulation-based calibration (Talts et al. 2018) of probreg's own transitions.

Draw coefficients from the prior and outcomes from the model, then rank the true values among the
posterior's draws. A right sampler gives uniform ranks. The default sampler chooses its transition
from the data, so each scenario keeps the data sets that led to its transition: a choice that
depends on the data alone leaves the ranks uniform.

This check alone misses a small bias. The tests compare the samplers with quadrature too.

Run: python analyses/calibration.py [classes | outcomes] [data sets]
"classes" is the figure for two and three classes, and "outcomes" that for trials, grades and sets.
"""

import itertools
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import special, stats

import probreg as pr

FIGURES = Path(__file__).resolve().parents[1] / "docs" / "figures"
TERMS = ("Intercept", "x0", "x1")
DRAWS, THINNING, RANKS, BINS = 200, 8, 100, 10


class Simulated(NamedTuple):
    """`loglik` takes (draws, parameters), and is written apart from the package's own."""

    model: pr.Model
    truth: np.ndarray
    loglik: Callable[[np.ndarray], np.ndarray]


class Scenario(NamedTuple):
    """`transition` is a phrase from the summary's account of the sampler.

    `simulate` gives None for a data set that is not kept.
    """

    likelihood: str
    simulate: Callable[..., Simulated | None]
    transition: str
    rows: int
    prior_sd: float


def unordered(classes, x, sd, rng):
    def log_probabilities(beta):
        logits = np.insert(x, 0, 1, axis=1) @ beta.reshape(-1, classes - 1, len(TERMS)).mT
        return special.log_softmax(np.insert(logits, 0, 0, axis=-1), axis=-1)

    truth = rng.normal(0, sd, (classes - 1) * len(TERMS))
    y = (log_probabilities(truth)[0] + rng.gumbel(size=(len(x), classes))).argmax(axis=1)
    if len(set(y)) < classes:
        return None
    return Simulated(
        pr.Model.from_arrays(x, y),
        truth,
        lambda beta: log_probabilities(beta)[:, np.arange(len(y)), y].sum(axis=1),
    )


def trials(x, sd, rng):
    def chance(beta):
        return special.expit(beta @ np.insert(x, 0, 1, axis=1).T)

    truth, n = rng.normal(0, sd, len(TERMS)), rng.integers(1, 9, len(x))
    y = rng.binomial(n, chance(truth))
    if y.sum() in (0, n.sum()):
        return None
    model = pr.Model.from_arrays(x, y, trials=n)
    return Simulated(model, truth, lambda beta: stats.binom.logpmf(y, n, chance(beta)).sum(axis=1))


def grades(x, sd, rng):
    """Four grades. Kept only if a middle one has a single row, so its cutpoints nearly touch."""
    truth = np.append(rng.normal(0, sd, 2), np.sort(rng.normal(0, sd, 3)))
    y = np.searchsorted(truth[2:], x @ truth[:2] + rng.logistic(size=len(x)))
    counts = np.bincount(y, minlength=4)
    if counts.min() == 0 or counts[1:3].min() > 1:
        return None

    def loglik(beta):
        cuts = np.pad(beta[:, 2:], [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
        low, high = (special.expit(cuts[:, k] - beta[:, :2] @ x.T) for k in (y, y + 1))
        return np.log(high - low).sum(axis=1)

    return Simulated(pr.Model.from_arrays(x, y, ordinal=True), truth, loglik)


def sets(x, sd, rng):
    """Sets of four rows, with one case or two."""
    subsets = np.array(list(itertools.product([0, 1], repeat=4)))
    by_set, each = x.reshape(-1, 4, 2), np.arange(len(x) // 4)
    is_possible = subsets.sum(axis=1) == 1 + each[:, None] % 2

    def log_probabilities(beta):
        logits = np.einsum("ur,srt,...t->...su", subsets, by_set, beta)
        return special.log_softmax(np.where(is_possible, logits, -np.inf), axis=-1)

    truth = rng.normal(0, sd, 2)
    chosen = (log_probabilities(truth) + rng.gumbel(size=is_possible.shape)).argmax(axis=1)
    model = pr.Model.from_arrays(x, subsets[chosen].ravel(), sets=each.repeat(4))
    return Simulated(model, truth, lambda b: log_probabilities(b)[:, each, chosen].sum(axis=1))


# For each figure: its file, its data sets in a panel, and its panels.
GROUPS = {
    "classes": (
        "calibration.png",
        500,
        [
            Scenario("Bernoulli", partial(unordered, 2), "Hamiltonian", 25, 2.5),
            Scenario("Bernoulli", partial(unordered, 2), "Metropolis-Hastings", 120, 1.0),
            Scenario("Categorical", partial(unordered, 3), "Hamiltonian", 40, 2.0),
            Scenario("Categorical", partial(unordered, 3), "Metropolis-Hastings", 1100, 0.5),
        ],
    ),
    "outcomes": (
        "calibration_outcomes.png",
        500,
        [
            Scenario("Trials", trials, "Hamiltonian", 8, 2.0),
            Scenario("Ordinal", grades, "Hamiltonian", 40, 1.5),
            Scenario("Sets", sets, "Hamiltonian", 40, 1.5),
        ],
    ),
}


def ranks_of_one(scenario, rng):
    """Of each parameter, each gap between cutpoints, and the log-likelihood. None if not kept."""
    shared = rng.standard_normal(scenario.rows)
    x = np.column_stack([shared, shared + rng.standard_normal(scenario.rows) > 0.5])
    if (data := scenario.simulate(x, scenario.prior_sd, rng)) is None:
        return None
    terms = TERMS[1:] if scenario.simulate is sets else TERMS
    prior = dict.fromkeys(terms, pr.Normal(0, scenario.prior_sd))
    fit = data.model.posterior(prior, draws=DRAWS, seed=int(rng.integers(2**31)))
    if scenario.transition not in " ".join(str(fit).split()):
        return None
    thinned = (each.to_numpy()[:, ::THINNING] for each in fit.idata.posterior.data_vars.values())
    draws = np.hstack([each.reshape(RANKS, -1) for each in thinned])
    betas = np.vstack([data.truth, draws[: RANKS - 1]])
    gaps = np.diff(betas[:, 2:]) if scenario.simulate is grades else betas[:, :0]
    quantities = np.column_stack([betas, gaps, data.loglik(betas)])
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


def calibrate(file, data_sets, scenarios):
    shape = (2, 2) if len(scenarios) == 4 else (1, len(scenarios))
    figure, table = Figure(figsize=(2 + 3 * shape[1], 1.5 + 2 * shape[0]), layout="constrained"), []
    panels = figure.subplots(*shape, sharex=True, sharey=True).ravel()
    for seed, (scenario, axes) in enumerate(zip(scenarios, panels, strict=True)):
        ranks, drawn = simulate(scenario, data_sets, np.random.default_rng(seed))
        table.append(summarise(scenario, ranks, drawn))
        draw(axes, scenario, ranks)
    panels[0].legend(frameon=False, fontsize=8, ncols=2, loc="upper center", borderaxespad=0)
    figure.suptitle(f"Simulation-based calibration, {data_sets} data sets in each panel")
    figure.supxlabel("Rank of the true value among the draws, as a fraction", size=10)
    figure.supylabel("Share of ranks below, less the uniform's", size=10)
    figure.savefig(FIGURES / file, dpi=150)
    print(pd.DataFrame(table).round(3).to_string(index=False))
    print(f"Each p is a chi-squared test that one quantity's ranks are uniform over {BINS} bins.")


def main(only=None, data_sets=None):
    # The runs are short on purpose.
    warnings.simplefilter("ignore", pr.ConvergenceWarning)
    for name in [only] if only else GROUPS:
        file, usual, scenarios = GROUPS[name]
        calibrate(file, int(data_sets or usual), scenarios)


if __name__ == "__main__":
    main(*sys.argv[1:])
