"""Samples a posterior with group-level effects."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.inference.mode import LogPosterior
from probreg.inference.sampling.diagnostics import Diagnostics, diagnose
from probreg.inference.sampling.grouped.start import Start
from probreg.inference.sampling.grouped.variables import reported
from probreg.inference.sampling.grouped.warm_up import warm_up
from probreg.inference.sampling.job import Job, problems_of, sampling
from probreg.inference.sampling.record import Run
from probreg.likelihood.grouped.block import loading
from probreg.limits import check_memory
from probreg.predictors.group_scales import GroupScales
from probreg.predictors.parameters import Parameters
from probreg.priors.groups import ScalesPrior

if TYPE_CHECKING:
    from probreg.inference.sampling.engines import Chains

# Memory for one draw of one effect while sampling. Four bytes remain afterwards.
_BYTES_AT_THE_PEAK = {"auto": 16, "nuts": 32}


class GroupDraws(NamedTuple):
    """`entries` is (chains, draws, scales), and `reported` has their sds and correlations.

    Each factor's `effects` are (chains, draws, levels, terms, channels), in the data's units, and
    float32 if that will do. A channel is a logit, or all of an ordered outcome's. `mixing` is the
    largest R-hat and the fewest effective draws, of these and of the coefficients.
    """

    entries: Array
    reported: Array
    effects: tuple[Array, ...]
    mixing: tuple[float, float]


def sample_grouped(
    target: LogPosterior, design: Design, prior: ScalesPrior, **settings: Any
) -> tuple[Run, GroupDraws]:
    """`target` is the model without its groups, and `prior` is on their scales.

    The run's `problems` cover the scales and the effects too.
    """
    parameters, scales = target.likelihood.parameters, prior.scales
    size = loading(parameters).shape[1] * sum(f.n_levels * len(f.terms) for f in scales.factors)
    with sampling(design.schema, **settings) as job:
        check_memory(
            _BYTES_AT_THE_PEAK[job.sampler] / 8 * job.chains * job.draws * size,
            f"{job.chains:,} chains of {job.draws:,} draws of {size:,} group effects",
            "Ask for fewer draws or chains, or use map().",
        )
        start = Start.of(target, design, prior)
        return job.sampled(
            lambda: _checked(parameters, scales, *_swept(start, job)),
            lambda rate: _checked(parameters, scales, *_by_nuts(start, design, rate, job)),
        )


def _by_nuts(
    start: Start, design: Design, acceptance: float, job: Job
) -> tuple["Chains", Array, list[Array]]:
    from probreg.inference.sampling.engines import Chains, describe_nuts, run_pymc_nuts
    from probreg.inference.sampling.grouped.pymc_model import NonCentred
    from probreg.inference.sampling.pymc_model import FREE_VARIABLE, GivenRows, build_model

    whitened = start.whitened
    effects = NonCentred(whitened.target.likelihood.parameters, start.linearised.joint.scales_prior)
    model = build_model(whitened, GivenRows.of(design, "NUTS"), effects)
    entries = start.linearised.given(start.psi[None]).entries[0]
    starts = 0.1 * job.rng.standard_normal((job.chains, whitened.size))
    points = [{FREE_VARIABLE: u} | effects.point(entries, job.rng) for u in starts]
    values, stats = run_pymc_nuts(model, points, acceptance, job)
    found = Chains(whitened.theta(values[FREE_VARIABLE]), stats, "nuts", describe_nuts("PyMC"))
    return found, *effects.read(values)


def _swept(start: Start, job: Job) -> tuple["Chains", Array, list[Array]]:
    """The coefficients, the entries, and each factor's working effects."""
    from probreg.inference.sampling.engines import Chains, run_transition

    tuned, chains, draws = warm_up(start, job), job.chains, job.draws
    theta, entries, flat, lp, acceptance = run_transition(tuned, job)
    block, scales = start.linearised.joint.block, start.linearised.joint.scales_prior.scales
    effects, root = [], scales.root(entries)
    for f, (factor, terms) in enumerate(zip(scales.factors, scales.terms, strict=True)):
        shape, seen = (len(factor.terms), block.layout.channels), block.level_ids[f]
        own = np.empty((chains, draws, factor.n_levels, *shape), np.float32)
        own[:, :, seen] = block.layout.part(flat, f).mT.reshape(chains, draws, -1, *shape)
        # A level with no rows has only its prior.
        unseen = np.setdiff1d(np.arange(factor.n_levels), seen)
        noise = job.rng.standard_normal((chains, draws, len(unseen), *shape))
        own[:, :, unseen] = root[..., None, terms, terms] @ noise
        effects.append(own)
    stats = {"lp": lp, "acceptance_rate": acceptance}
    return Chains(theta, stats, "split_hmc", str(tuned)), entries, effects


def _checked(
    parameters: Parameters,
    scales: GroupScales,
    draws: "Chains",
    entries: Array,
    effects: list[Array],
) -> tuple[Run, GroupDraws]:
    """It turns the effects into the data's units, in place."""
    to_logits = loading(parameters)
    if (
        np.abs(scales.centre / scales.contrast).max() > 1e3
        or np.abs(np.log10(scales.contrast)).max() > 15
    ):
        # For columns far from 0 or on an extreme scale, float32 loses digits that the logits need.
        effects = [each.astype(float) for each in effects]
    for own, terms in zip(effects, scales.terms, strict=True):
        both = np.kron(scales.transform[terms, terms], to_logits[: own.shape[-1]])
        for chain in own:
            chain[:] = np.dot(chain.reshape(-1, len(both)), both.T).reshape(chain.shape)
    values, of_effects = reported(scales, entries), tuple(map(diagnose, effects))
    found = [diagnose(parameters.to_data_units(draws.theta)), diagnose(values), *of_effects]

    # Levels' labels stay out of messages, which reach reports and saved files.
    names = [parameters.name(i) for i in range(parameters.size)]
    names += [f"the sd of {term!r} by {factor!r}" for factor, term in scales.names]
    names += [f"a correlation by {scales.names[first][0]!r}" for first in scales.pairs[0]]
    for factor, each in zip(scales.factors, of_effects, strict=True):
        names += [f"an effect of {factor.name!r}"] * each.r_hat.size
    together = Diagnostics(*(np.concatenate(each, axis=None) for each in zip(*found, strict=True)))
    problems = problems_of(names.__getitem__, together, draws.stats)
    run = Run(draws.theta, draws.sampler, draws.description, *found[0], draws.stats, problems)
    mixing = float(together.r_hat.max()), float(np.min(together[1:]))
    return run, GroupDraws(entries, values, tuple(effects), mixing)
