"""The prior with a learned sd in PyMC, written in z so that NUTS meets no funnel."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.inference.mode import LogPosterior
from probreg.inference.sampling.learned.density import Linearised
from probreg.inference.sampling.pymc_model import GivenRows, WithPrior, as_data, for_users
from probreg.inference.sampling.variables import SLOPE_SD
from probreg.priors.spec import DEFAULT_SD

_LOG_SD, _SLOPES, _OTHERS = f"{SLOPE_SD}_log__", "whitened_slopes", "whitened_others"


def to_pymc(target: LogPosterior, design: Design, observed: bool) -> pm.Model:
    rows = GivenRows.of(design, "to_pymc()")
    return for_users(with_prior(Linearised.of(target)), rows, observed)


def with_prior(posterior: Linearised) -> WithPrior:
    return WithPrior(posterior.target, posterior.centre, posterior.axes, lambda: _prior(posterior))


def _prior(posterior: Linearised) -> Any:
    """Puts the variables in the model, and returns x with its logits in order."""
    count = len(posterior.centre) - posterior.learned.rank
    sd = pm.HalfNormal(SLOPE_SD, DEFAULT_SD)
    precision, curvature, linear = (
        pm.Data(f"slopes_{name}", getattr(posterior, name)[count:])
        for name in ("precision", "curvature", "linear")
    )
    root = pt.sqrt(curvature + precision / sd**2)
    z = pm.Normal(_SLOPES, -linear / root, root * sd / pt.sqrt(precision), shape=linear.shape)
    slopes = (z + linear / root) / root
    if not count:
        return slopes

    own, through_slopes = np.split(posterior.fixed, [count], axis=1)
    variance = 1 / np.square(own).sum(axis=0)
    mean = slopes @ pm.Data("others_regression", -through_slopes.T @ own * variance)
    mode = pm.Data("others_mode", posterior.linear[:count])
    spread = pm.Data("others_sd", np.sqrt(variance))
    if posterior.ordering is None:
        others = pm.Normal(_OTHERS, mean - mode, spread, shape=mode.shape)
        return pt.concatenate([mode + others, slopes])
    # Flat, so that PyMC refuses to draw from the prior: its draws would ignore the Potential.
    free = pt.concatenate([mode + pm.Flat(_OTHERS, shape=mode.shape), slopes])
    x, log_jacobian = as_data(posterior.ordering).ordered(free, pt)
    pm.Potential("prior", log_jacobian - 0.5 * (((x[:count] - mean) / spread) ** 2).sum())
    return x


def starting_point(posterior: Linearised, rng: np.random.Generator) -> dict[str, Array]:
    z, rank = 0.1 * rng.standard_normal(len(posterior.centre)), posterior.learned.rank
    point = {_LOG_SD: np.array(np.log(posterior.learned.sd)), _SLOPES: z[:rank]}
    return point | ({_OTHERS: z[rank:]} if len(z) > rank else {})


def read_draws(posterior: Linearised, values: dict[str, Array]) -> tuple[Array, Array]:
    """x with its logits in order, and the sd."""
    sd, z = np.exp(values[_LOG_SD]), values[_SLOPES]
    flat = np.concatenate([values.get(_OTHERS, z[..., :0]), z], axis=-1).reshape(sd.size, -1)
    x = posterior.given(np.cbrt(sd).reshape(-1, 1)).x(flat)
    return posterior.ordered(x)[0].reshape(*sd.shape, -1), sd
