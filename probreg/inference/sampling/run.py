"""Samples a posterior, checks the draws, and turns to NUTS if they are poor."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.data.schema import Schema
from probreg.errors import ConvergenceWarning, DataError, check_choice, check_count, warn
from probreg.inference.mode import LogPosterior
from probreg.inference.sampling.diagnostics import FEWEST_DRAWS, Diagnostics, diagnose
from probreg.inference.sampling.record import MORE_DRAWS, NARROWER_PRIOR, Run
from probreg.inference.sampling.warm_up import warm_up
from probreg.inference.sampling.whitening import Whitened
from probreg.limits import check_memory
from probreg.threads import single_threaded_blas

if TYPE_CHECKING:
    from probreg.inference.sampling.engines import Chains
    from probreg.inference.sampling.progress import ProgressBar

_LARGEST_R_HAT = 1.01
_FEWEST_EFFECTIVE_DRAWS = 400
# A run this long that fails its checks is the sampler's fault. A shorter one may only be short.
_LONG_CHAIN, _LONG_RUN = 1_000, 4_000
NUTS_ACCEPTANCE, CAREFUL_NUTS_ACCEPTANCE = 0.85, 0.97


def sample_posterior(
    target: LogPosterior,
    design: Design,
    *,
    draws: int = 1000,
    chains: int = 4,
    seed: Any = None,
    sampler: str = "auto",
    progress: bool | None = None,
) -> Run:
    """`draws` for each chain. Gives a ConvergenceWarning if the run has problems."""
    check_arguments(design.schema, draws, chains, seed, sampler, progress)
    from probreg.inference.sampling.engines import run_nuts, run_tuned
    from probreg.inference.sampling.pymc_model import rows_in_memory

    if sampler == "nuts":
        rows_in_memory(design, 'sampler="nuts"')
    draws, chains, rng = int(draws), int(chains), np.random.default_rng(seed)
    with sampling(progress) as bar:
        laplace = Whitened.at_mode(target, target.mode())
        if sampler == "nuts":
            run = _checked(
                target, run_nuts(laplace, design, chains, draws, NUTS_ACCEPTANCE, rng, bar)
            )
        else:
            bar.stage("Warming up")
            tuned = warm_up(laplace, chains, draws, rng, bar.tick)
            run = _checked(target, run_tuned(tuned, draws, rng, bar))
            if mixes_badly(run) and design.observations.is_local:
                whitened, acceptance = tuned.transition.posterior, CAREFUL_NUTS_ACCEPTANCE
                again = run_nuts(whitened, design, chains, draws, acceptance, rng, bar)
                run = as_fallback(_checked(target, again))
    if run.problems:
        warn(" ".join(run.problems), ConvergenceWarning)
    return run


@contextlib.contextmanager
def sampling(progress: bool | None) -> Iterator["ProgressBar"]:
    from probreg.inference.sampling.progress import ProgressBar

    # A trajectory that overflows is refused by the Metropolis correction.
    with (
        contextlib.closing(ProgressBar(progress)) as bar,
        single_threaded_blas(),
        np.errstate(all="ignore"),
    ):
        yield bar


def as_fallback(run: Run) -> Run:
    reason = f"{run.description[:-1]}, because probreg's own sampler mixed poorly."
    return replace(run, description=reason)


def check_arguments(
    schema: Schema, draws: int, chains: int, seed: Any, sampler: str, progress: bool | None
) -> None:
    check_count("draws", draws, FEWEST_DRAWS)
    check_count("chains", chains)
    if seed is not None and not isinstance(seed, np.random.Generator):
        check_count("seed", seed, 0)
    check_choice("sampler", sampler, ["auto", "nuts"])
    if progress not in (None, True, False):
        raise DataError(f"progress must be True, False or None, not {progress!r}.")
    check_memory(
        3.0 * chains * draws * (schema.size + 4),
        f"{chains:,} chains of {draws:,} draws of {schema.size:,} coefficients",
        "Ask for fewer draws or chains.",
    )


def _checked(target: LogPosterior, draws: "Chains") -> Run:
    parameters = target.likelihood.parameters
    found = diagnose(parameters.to_data_units(draws.theta))
    problems = problems_of(parameters.name, found, draws.stats)
    return Run(draws.theta, draws.sampler, draws.description, *found, draws.stats, problems)


def problems_of(
    name: Callable[[Any], str], found: Diagnostics, stats: dict[str, Array]
) -> tuple[str, ...]:
    problems, ess = [], np.minimum(found.ess_bulk, found.ess_tail)
    if not found.r_hat.max() <= _LARGEST_R_HAT:
        problems.append(
            f"The chains disagree about {name(found.r_hat.argmax())} "
            f"(R-hat is {found.r_hat.max():.3f}, above {_LARGEST_R_HAT})."
        )
    if ess.min() < _FEWEST_EFFECTIVE_DRAWS:
        problems.append(
            f"The draws of {name(ess.argmin())} are worth only {ess.min():.0f} "
            f"independent ones, and a reliable interval needs {_FEWEST_EFFECTIVE_DRAWS}."
        )
    if problems:
        problems[-1] += f" {MORE_DRAWS}"
    if divergences := int(np.sum(stats.get("diverging", 0))):
        problems.append(
            f"{divergences:,} of the draws diverged, so the sampler may have missed part of the "
            f"posterior. {NARROWER_PRIOR}"
        )
    return tuple(problems)


def mixes_badly(run: Run) -> bool:
    chains, draws = run.theta.shape[:2]
    if draws >= _LONG_CHAIN and chains * draws >= _LONG_RUN:
        return bool(run.problems)
    efficiency = min(run.ess_bulk.min(), run.ess_tail.min()) / (chains * draws)
    return bool(run.problems) and draws >= 200 and efficiency < 0.05
