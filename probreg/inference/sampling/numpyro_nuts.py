"""NUTS on a JAX device, by NumPyro."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from probreg.array_types import Array, Tensor
from probreg.backends.rows import Rows
from probreg.errors import MissingExtraError
from probreg.inference.sampling.whitening import Frame, Whitened
from probreg.likelihood.kernels import with_score

_NUMPYRO_STATS = ("potential_energy", "accept_prob", "energy", "num_steps", "adapt_state.step_size")


def sample_with_numpyro(
    posterior: Whitened, starts: Array, draws: int, tune: int, acceptance: float, seed: int
) -> tuple[Array, dict[str, Array]]:
    """Positions (chains, draws, coefficients), and the statistics under PyMC's names.

    Not through PyMC: importing its JAX back end sets XLA_FLAGS and float64 for the whole process,
    and undoing that would leave the user's own runs in float32.
    """
    rows = posterior.target.likelihood.rows
    position, found = rows.run(
        _nuts(draws, tune, acceptance), posterior.resident_frame, starts, seed
    )
    return position, {
        "lp": -found["potential_energy"],
        "acceptance_rate": found["accept_prob"],
        "diverging": found["diverging"],
        "energy": found["energy"],
        "n_steps": found["num_steps"],
        "step_size": found["adapt_state.step_size"],
        "tree_depth": np.log2(found["num_steps"]).astype(int) + 1,
    }


@functools.cache
def _nuts(draws: int, tune: int, acceptance: float) -> Callable[..., Any]:
    """A program for Rows.run. A device compiles each one once."""
    try:
        from numpyro.infer import MCMC, NUTS
    except ImportError as error:
        raise MissingExtraError.about("NUTS on a JAX device", "jax") from error

    def program(rows: Rows, frame: Frame, starts: Tensor, seed: Tensor) -> Any:
        @jax.custom_jvp
        def log_likelihood(theta: Tensor) -> Tensor:
            return rows.reduce(with_score, theta)[0]

        # JAX's own derivative would keep every block's temporary arrays for a second pass.
        @log_likelihood.defjvp
        def derivative(thetas: tuple[Tensor], changes: tuple[Tensor]) -> tuple[Tensor, Tensor]:
            value, score = rows.reduce(with_score, thetas[0])
            return value, score @ changes[0]

        def potential(u: Tensor) -> Tensor:
            theta, log_prior = frame.theta_and_log_prior(u, rows.xp)
            return -log_prior - log_likelihood(theta)

        def chain(key: Tensor, start: Tensor) -> Any:
            kernel = NUTS(potential_fn=potential, target_accept_prob=acceptance)
            mcmc = MCMC(kernel, num_warmup=tune, num_samples=draws, progress_bar=False)
            mcmc.run(key, init_params=start, extra_fields=_NUMPYRO_STATS)
            return mcmc.get_samples(), mcmc.get_extra_fields()

        return jax.vmap(chain)(jax.random.split(jax.random.PRNGKey(seed), len(starts)), starts)

    return program
