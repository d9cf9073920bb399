"""Runs pm.sample: on probreg's own transitions, or with PyMC's NUTS."""

import logging
import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from pymc.backends.ndarray import NDArray

from probreg.array_types import Array
from probreg.backends.rows import stacked
from probreg.data.design import Design
from probreg.inference.sampling.job import Job
from probreg.inference.sampling.pymc_model import FREE_VARIABLE, GivenRows, build_model
from probreg.inference.sampling.step import AllChains
from probreg.inference.sampling.warm_up import Tuned
from probreg.inference.sampling.whitening import Whitened

_NUTS_WARM_UP = 500
_NUTS_STATS = ("lp", "acceptance_rate", "diverging", "energy", "n_steps", "step_size", "tree_depth")

# pm.sample(quiet=True) sets the loggers' levels and sets them back, which threads get out of order.
_is_quiet = ContextVar("is_quiet", default=False)
for _name in ("pymc", "pymc.sampling.mcmc", "pymc.stats.convergence"):
    logging.getLogger(_name).addFilter(lambda _: not _is_quiet.get())


class Chains(NamedTuple):
    """`theta` is (chains, draws, coefficients)."""

    theta: Array
    stats: dict[str, Array]
    sampler: str
    description: str


class _Placeholders(pm.Model):
    """The step knows the density, so PyMC needs only variables of these shapes."""

    def __init__(self, start: dict[str, Array]) -> None:
        super().__init__()
        self._start = start
        with self:
            for name, value in start.items():
                pm.Flat(name, shape=value.shape)

    def _make_initial_point(self, **_: Any) -> Callable[[Any], dict[str, Array]]:
        """PyMC would compile a function that returns these constants."""
        return lambda seed: self._start


def run_tuned(tuned: Tuned, job: Job) -> Chains:
    position, lp, acceptance = run_transition(tuned, job)
    stats, transition = {"lp": lp, "acceptance_rate": acceptance}, tuned.transition
    return Chains(transition.posterior.theta(position), stats, transition.key, str(tuned))


def run_transition(tuned: Tuned, job: Job) -> list[Array]:
    """Each field of the state, a named tuple with `acceptance`, as (chains, draws, ...)."""
    transition, state, _, forks = tuned
    draws = math.ceil(job.draws / forks)
    runs = math.ceil(draws / transition.most_draws)
    length = math.ceil(draws / runs)
    start = stacked([state] * length)._asdict()
    with _Placeholders(start) as model:
        step = AllChains(model.value_vars, transition=transition, state=state, draws=length)
    job.bar.stage("Sampling", runs * length)
    result = _sample(model, step, start, runs, 0, job, length).posterior

    def by_chain(by_run: Array) -> Array:
        by_fork = by_run.reshape(runs * length, *by_run.shape[3:])[:draws].swapaxes(0, 1)
        return by_fork.reshape(job.chains, forks * draws, *by_fork.shape[2:])[:, : job.draws]

    return [by_chain(result[name].to_numpy()) for name in state._fields]


def run_nuts(posterior: Whitened, design: Design, acceptance: float, job: Job) -> Chains:
    starts = 0.1 * job.rng.standard_normal((job.chains, posterior.size))
    if posterior.target.likelihood.rows.device is None:
        model = build_model(posterior, GivenRows.of(design, "NUTS"))
        values, stats = run_pymc_nuts(model, [{FREE_VARIABLE: u} for u in starts], acceptance, job)
        position, who = values[FREE_VARIABLE], "PyMC"
    else:
        from probreg.inference.sampling.numpyro_nuts import sample_with_numpyro

        job.bar.stage("Sampling with NUTS")
        seed, who = int(job.rng.integers(2**31)), "NumPyro"
        position, stats = sample_with_numpyro(
            posterior, starts, job.draws, _NUTS_WARM_UP, acceptance, seed
        )
    return Chains(posterior.theta(position), stats, "nuts", describe_nuts(who))


def describe_nuts(who: str) -> str:
    return f"{who} ran its No-U-Turn sampler (NUTS), after {_NUTS_WARM_UP} warm-up draws a chain."


def run_pymc_nuts(
    model: pm.Model, points: list[dict[str, Array]], acceptance: float, job: Job
) -> tuple[dict[str, Array], dict[str, Array]]:
    """A chain from each point. Returns the draws of the points' variables, and the statistics."""
    job.bar.stage("Sampling with NUTS", len(points) * (_NUTS_WARM_UP + job.draws))
    step = pm.NUTS(model=model, target_accept=acceptance, initial_point=points[0])
    # One call for each chain: after Ctrl-C, pm.sample would go on to the next.
    runs = [_sample(model, step, point, job.draws, _NUTS_WARM_UP, job) for point in points]
    return (
        {key: np.concatenate([run.posterior[key] for run in runs]) for key in points[0]},
        {key: np.concatenate([run.sample_stats[key] for run in runs]) for key in _NUTS_STATS},
    )


def _sample(
    model: pm.Model,
    step: Any,
    start: dict[str, Array],
    draws: int,
    tune: int,
    job: Job,
    ticks: int = 1,
) -> Any:
    """One whole chain, in this process. pm.sample swallows Ctrl-C, so the draws are counted.

    Each of them stands for `ticks` on the progress bar.
    """
    remaining = tune + draws

    def count(**_: Any) -> None:
        nonlocal remaining
        for _tick in range(ticks):
            job.bar.tick()
        remaining -= 1

    trace = NDArray(
        model=model,
        vars=model.value_vars,
        fn=lambda *values: values,
        var_shapes={name: value.shape for name, value in start.items()},
        var_dtypes={name: value.dtype for name, value in start.items()},
    )
    quiet = _is_quiet.set(True)
    try:
        result = pm.sample(
            draws,
            tune=tune,
            chains=1,
            cores=1,
            blas_cores=None,
            model=model,
            step=step,
            nuts_sampler="pymc",
            initvals=start,
            trace=trace,
            random_seed=int(job.rng.integers(2**62)),
            callback=count,
            progressbar=False,
            compute_convergence_checks=False,
            idata_kwargs={"include_transformed": True},
        )
    except ValueError as error:
        if "Not enough samples" in str(error):
            raise KeyboardInterrupt from None
        raise
    finally:
        _is_quiet.reset(quiet)
    if remaining:
        raise KeyboardInterrupt
    return result
