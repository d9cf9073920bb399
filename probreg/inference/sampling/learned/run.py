"""Samples a posterior with a learned sd, checks the draws, and turns to NUTS if need be."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.data.frames.source import in_memory
from probreg.errors import ConvergenceWarning, warn
from probreg.inference.mode import LogPosterior
from probreg.inference.sampling import run as fixed
from probreg.inference.sampling.diagnostics import diagnose
from probreg.inference.sampling.grouped.warm_up import warm_up
from probreg.inference.sampling.learned.density import Linearised
from probreg.inference.sampling.record import Run
from probreg.priors.gaussian import GaussianPrior
from probreg.priors.learned import NAME


def sample_learned(
    target: LogPosterior,
    design: Design,
    *,
    draws: int,
    chains: int,
    seed: Any,
    sampler: str,
    progress: bool | None,
) -> tuple[Run, GaussianPrior, tuple[float, float]]:
    """The prior comes back with the sd's draws. The run's `problems` cover those too.

    So do the last two figures: the largest R-hat, and the fewest effective draws.
    """
    fixed.check_arguments(design.schema, draws, chains, seed, sampler, progress)
    in_memory(design.fitted, f"A posterior with {NAME}", "Use map(), or pass frame.compute().")
    from probreg.inference.sampling.engines import describe_nuts, run_pymc_nuts, run_transition
    from probreg.inference.sampling.learned.pymc_model import read_draws, starting_point, with_prior
    from probreg.inference.sampling.pymc_model import GivenRows, build_model

    draws, chains, rng = int(draws), int(chains), np.random.default_rng(seed)
    parameters = target.likelihood.parameters
    names = [*map(parameters.name, range(parameters.size)), "the slopes' sd"]

    def checked(x: Array, sd: Array, stats: Any, key: str, how: str) -> tuple[Run, Array]:
        theta = start.theta(x)
        found = diagnose(np.dstack([parameters.to_data_units(theta), sd]))
        r_hat, bulk, tail = (each[:-1] for each in found)
        problems = fixed.problems_of(names.__getitem__, found, stats)
        return Run(theta, key, how, r_hat, bulk, tail, stats, problems), sd

    def nuts() -> tuple[Run, Array]:
        # In log sd, a half-Normal's upper tail is steep, and longer steps diverge there.
        acceptance = fixed.CAREFUL_NUTS_ACCEPTANCE
        model = build_model(with_prior(start), GivenRows.of(design, "NUTS"))
        points = [starting_point(start, rng) for _ in range(chains)]
        values, stats = run_pymc_nuts(model, points, draws, acceptance, rng, bar)
        return checked(*read_draws(start, values), stats, "nuts", describe_nuts("PyMC"))

    def swept() -> tuple[Run, Array]:
        bar.stage("Warming up")
        psi = np.cbrt([start.learned.sd])
        covariance = np.diag((psi * start.learned.log_error / 3) ** 2)
        begin: Any = SimpleNamespace(linearised=start, psi=psi, covariance=covariance)
        sweeps, count = warm_up(begin, chains, rng, bar.tick)
        x, sd, _, lp, acceptance = run_transition(sweeps, sweeps.draw(), draws, rng, bar)
        steps = str(sweeps).replace("group sds", "slopes' sd")
        how = f"PyMC ran probreg's {steps}, after {count:,} warm-up draws a chain."
        return checked(x, sd[..., 0], {"lp": lp, "acceptance_rate": acceptance}, "split_hmc", how)

    with fixed.sampling(progress) as bar:
        start = Linearised.of(target)
        run, sd = nuts() if sampler == "nuts" else swept()
        if sampler != "nuts" and fixed.mixes_badly(run):
            again, sd = nuts()
            run = fixed.as_fallback(again)
    if run.problems:
        warn(" ".join(run.problems), ConvergenceWarning)
    r_hat, *ess = diagnose(sd)
    mixing = float(np.max([r_hat, *run.r_hat])), float(np.min([*ess, *run.ess_bulk, *run.ess_tail]))
    return run, replace(start.target.stated, learned=start.learned._replace(draws=sd)), mixing
