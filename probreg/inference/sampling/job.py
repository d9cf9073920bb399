"""What every posterior's sampling shares: its settings, its checks, and the turn to NUTS."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from probreg.array_types import Array
from probreg.data.schema import Schema
from probreg.errors import ConvergenceWarning, DataError, check_choice, check_count, warn
from probreg.inference.sampling.diagnostics import FEWEST_DRAWS, Diagnostics
from probreg.inference.sampling.progress import ProgressBar
from probreg.inference.sampling.record import MORE_DRAWS, NARROWER_PRIOR, Run
from probreg.limits import check_memory
from probreg.threads import single_threaded_blas

_LARGEST_R_HAT = 1.01
_FEWEST_EFFECTIVE_DRAWS = 400
# A run this long that fails its checks is the sampler's fault. A shorter one may only be short.
_LONG_CHAIN, _LONG_RUN = 1_000, 4_000
_NUTS_ACCEPTANCE, CAREFUL_NUTS_ACCEPTANCE = 0.85, 0.97


class Job(NamedTuple):
    """`draws` is for each chain."""

    draws: int
    chains: int
    sampler: str
    rng: np.random.Generator
    bar: ProgressBar

    def sampled[Rest](
        self,
        own: Callable[[], tuple[Run, Rest]],
        nuts: Callable[[float], tuple[Run, Rest]],
        has_fallback: bool = True,
    ) -> tuple[Run, Rest]:
        """By probreg's sampler, or by NUTS with a rate of acceptance. Problems give a warning."""
        if self.sampler == "nuts":
            run, rest = nuts(_NUTS_ACCEPTANCE)
        else:
            self.bar.stage("Warming up")
            run, rest = own()
            if has_fallback and mixes_badly(run):
                del rest
                run, rest = nuts(CAREFUL_NUTS_ACCEPTANCE)
                reason = f"{run.description[:-1]}, because probreg's own sampler mixed poorly."
                run = replace(run, description=reason)
        self.bar.close()
        if run.problems:
            warn(" ".join(run.problems), ConvergenceWarning)
        return run, rest


@contextlib.contextmanager
def sampling(
    schema: Schema,
    draws: int = 1000,
    chains: int = 4,
    seed: Any = None,
    sampler: str = "auto",
    progress: bool | None = None,
) -> Iterator[Job]:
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
    # A trajectory that overflows is refused by the Metropolis correction.
    with (
        contextlib.closing(ProgressBar(progress)) as bar,
        single_threaded_blas(),
        np.errstate(all="ignore"),
    ):
        yield Job(int(draws), int(chains), sampler, np.random.default_rng(seed), bar)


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
