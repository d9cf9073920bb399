"""The parts of sampling that differ on a JAX device."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import pymc as pm

from probreg.array_types import Tensor
from probreg.errors import MissingExtraError
from probreg.inference.sampling.transitions import trajectory
from probreg.inference.sampling.whitening import whitened_force
from probreg.likelihood.block import score
from probreg.likelihood.device_rows import Stack, on_device


def compiled_trajectory(rows: Stack, frame: tuple[Tensor, ...], *start: Any) -> Any:
    """For DeviceRows.run. Everything is an argument, so one compilation serves a whole run."""

    def gradient(theta: Tensor) -> Tensor:
        shaped = theta.reshape(len(theta), rows.blocks.y.shape[1], -1)
        return rows.reduce(score, shaped).reshape(theta.shape)

    position, momentum, angle, steps = start
    force = functools.partial(whitened_force, gradient, frame)
    return trajectory(force, position, momentum, angle, steps, jnp, rows.repeat)


def sample_with_numpyro(device: Any, model: pm.Model, acceptance: float, **settings: Any) -> Any:
    with _settings_kept(), on_device(device):
        try:
            import numpyro  # noqa: F401
        except ImportError as error:
            raise MissingExtraError.about("NUTS on a JAX device", "jax") from error
        from pymc.sampling.jax import sample_numpyro_nuts

        return sample_numpyro_nuts(
            model=model,
            target_accept=acceptance,
            chain_method="vectorized",
            jitter=False,
            progressbar=False,
            compute_convergence_checks=False,
            **settings,
        )


@contextlib.contextmanager
def _settings_kept() -> Iterator[None]:
    """Importing PyMC's JAX back end rewrites XLA_FLAGS and turns float64 on for everyone."""
    flags, x64 = os.environ.get("XLA_FLAGS"), jax.config.jax_enable_x64
    try:
        yield
    finally:
        jax.config.update("jax_enable_x64", x64)
        os.environ.pop("XLA_FLAGS", None)
        if flags is not None:
            os.environ["XLA_FLAGS"] = flags
