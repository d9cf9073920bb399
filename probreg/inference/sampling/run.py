"""Samples a posterior whose prior is fixed."""

from typing import TYPE_CHECKING, Any

from probreg.data.design import Design
from probreg.inference.mode import LogPosterior
from probreg.inference.sampling.diagnostics import diagnose
from probreg.inference.sampling.job import problems_of, sampling
from probreg.inference.sampling.record import Run
from probreg.inference.sampling.warm_up import warm_up
from probreg.inference.sampling.whitening import Whitened

if TYPE_CHECKING:
    from probreg.inference.sampling.engines import Chains


def sample_posterior(target: LogPosterior, design: Design, **settings: Any) -> Run:
    """`settings` are those of `sampling`."""
    with sampling(design.schema, **settings) as job:
        from probreg.inference.sampling.engines import run_nuts, run_tuned
        from probreg.inference.sampling.pymc_model import rows_in_memory

        if job.sampler == "nuts":
            rows_in_memory(design, 'sampler="nuts"')
        whitened = Whitened.at_mode(target, target.mode())

        def own() -> tuple[Run, None]:
            nonlocal whitened
            tuned = warm_up(whitened, job.chains, job.draws, job.rng, job.bar.tick)
            whitened = tuned.transition.posterior
            return _checked(target, run_tuned(tuned, job)), None

        def nuts(acceptance: float) -> tuple[Run, None]:
            return _checked(target, run_nuts(whitened, design, acceptance, job)), None

        return job.sampled(own, nuts, has_fallback=design.observations.is_local)[0]


def _checked(target: LogPosterior, draws: "Chains") -> Run:
    parameters = target.likelihood.parameters
    found = diagnose(parameters.to_data_units(draws.theta))
    problems = problems_of(parameters.name, found, draws.stats)
    return Run(draws.theta, draws.sampler, draws.description, *found, draws.stats, problems)
