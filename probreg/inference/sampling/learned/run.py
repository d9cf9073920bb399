"""Samples a posterior with a learned sd."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.data.frames.source import in_memory
from probreg.inference.mode import LogPosterior
from probreg.inference.sampling.diagnostics import diagnose
from probreg.inference.sampling.grouped.warm_up import warm_up
from probreg.inference.sampling.job import CAREFUL_NUTS_ACCEPTANCE, Job, problems_of, sampling
from probreg.inference.sampling.learned.density import Linearised
from probreg.inference.sampling.record import Run
from probreg.priors.gaussian import GaussianPrior
from probreg.priors.learned import NAME

_SD = "slopes' sd"


def sample_learned(
    target: LogPosterior, design: Design, **settings: Any
) -> tuple[Run, GaussianPrior, tuple[float, float]]:
    """The prior comes back with the sd's draws. The run's `problems` cover those too.

    So do the last two figures: the largest R-hat, and the fewest effective draws.
    """
    in_memory(design.fitted, f"A posterior with {NAME}", "Use map(), or pass frame.compute().")
    with sampling(design.schema, **settings) as job:
        start = Linearised.of(target)
        run, sd = job.sampled(lambda: _swept(start, job), lambda _: _by_nuts(start, design, job))
    r_hat, *ess = diagnose(sd)
    mixing = float(np.max([r_hat, *run.r_hat])), float(np.min([*ess, *run.ess_bulk, *run.ess_tail]))
    return run, replace(start.target.stated, learned=start.learned._replace(draws=sd)), mixing


def _by_nuts(start: Linearised, design: Design, job: Job) -> tuple[Run, Array]:
    from probreg.inference.sampling.engines import describe_nuts, run_pymc_nuts
    from probreg.inference.sampling.learned.pymc_model import read_draws, starting_point, with_prior
    from probreg.inference.sampling.pymc_model import GivenRows, build_model

    model = build_model(with_prior(start), GivenRows.of(design, "NUTS"))
    points = [starting_point(start, job.rng) for _ in range(job.chains)]
    # In log sd, a half-Normal's upper tail is steep, and longer steps diverge there.
    values, stats = run_pymc_nuts(model, points, CAREFUL_NUTS_ACCEPTANCE, job)
    return _checked(start, *read_draws(start, values), stats, "nuts", describe_nuts("PyMC"))


def _swept(start: Linearised, job: Job) -> tuple[Run, Array]:
    from probreg.inference.sampling.engines import run_transition

    psi = np.cbrt([start.learned.sd])
    covariance = np.diag((psi * start.learned.log_error / 3) ** 2)
    begin: Any = SimpleNamespace(linearised=start, psi=psi, covariance=covariance)
    x, sd, _, lp, acceptance = run_transition(tuned := warm_up(begin, job), job)
    stats, how = {"lp": lp, "acceptance_rate": acceptance}, str(tuned).replace("group sds", _SD)
    return _checked(start, x, sd[..., 0], stats, "split_hmc", how)


def _checked(
    start: Linearised, x: Array, sd: Array, stats: Any, key: str, how: str
) -> tuple[Run, Array]:
    theta, parameters = start.theta(x), start.target.likelihood.parameters
    names = [*map(parameters.name, range(parameters.size)), f"the {_SD}"]
    found = diagnose(np.dstack([parameters.to_data_units(theta), sd]))
    r_hat, bulk, tail = (each[:-1] for each in found)
    problems = problems_of(names.__getitem__, found, stats)
    return Run(theta, key, how, r_hat, bulk, tail, stats, problems), sd
