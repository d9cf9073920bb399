"""The transitions as PyMC step methods."""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep

from probreg.array_types import Array
from probreg.errors import DataError
from probreg.inference.sampling.pymc_model import FREE_VARIABLE, contents
from probreg.inference.sampling.transitions import State, last
from probreg.inference.sampling.warm_up import tuned_hamiltonian
from probreg.inference.sampling.whitening import Whitened

Point = dict[str, Array]


class SplitHamiltonian(BlockedStep):
    """probreg's split Hamiltonian sampler, for a model from `to_pymc()` that is unchanged.

    Use it as `pm.sample(step=pr.SplitHamiltonian())` inside the model's `with` block. It tunes
    itself when it is made, so a hundred tuning draws are plenty.
    """

    name = "split_hamiltonian"
    default_tune_steps = 100
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {
        "acceptance_rate": (np.float64, []),
        "n_steps": (np.int64, []),
    }

    def __init__(self, vars: Any = None, *, model: Any = None, blocked: bool = True) -> None:
        model = pm.modelcontext(model)
        self.vars, self.rng = model.value_vars, np.random.default_rng()
        self._model, laplace = model, _posterior_of(model)
        with np.errstate(all="ignore"):
            self._transition = tuned_hamiltonian(laplace, np.random.default_rng(0))
        # The warm-up may have whitened again, so its coordinates differ from the model's.
        tuned = self._transition.posterior
        self._shift = laplace.position(tuned.centre)
        self._to_model = np.linalg.solve(laplace.axes.T, tuned.axes.T).T
        self._from_model = np.linalg.inv(self._to_model)

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        u = point[FREE_VARIABLE]
        if np.array_equal(u, _posterior_of(self._model).prior_mean):
            # PyMC starts a chain at the prior's mean, which may be too far out to return from.
            u = self._shift
        with np.errstate(all="ignore"):
            position = (u - self._shift) @ self._from_model
            state = State.at(self._transition.posterior, position[None])
            state = last(self._transition(state, self.rng, 1))
        if not np.array_equal(state.position[0], position):
            u = self._shift + state.position[0] @ self._to_model
        stats = {"acceptance_rate": state.acceptance[0], "n_steps": self._transition.steps}
        return {FREE_VARIABLE: u}, [stats]


def _posterior_of(model: pm.Model) -> Whitened:
    origin, now = getattr(model, "probreg_origin", None), contents(model)
    if origin is None or not _same(origin.contents, now):
        raise DataError(
            "SplitHamiltonian samples only a model from to_pymc(observed=True), with no variables "
            "added, no data replaced and no sd to learn. For this model, call pm.sample() without "
            "step=, which runs NUTS."
        )
    return origin.posterior


def _same(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(a is b for a, b in zip(first, second, strict=True))


class AllChains(BlockedStep):
    """A run of `draws` of every chain, which PyMC sees as one draw of a larger model."""

    name = "all_chains"
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"acceptance_rate": (np.float64, [])}

    def __init__(self, vars: Any, *, transition: Any, state: Any, draws: int) -> None:
        self.vars, self._transition, self._state, self._draws = vars, transition, state, draws
        self.rng = np.random.default_rng()

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        run = self._transition(self._state, self.rng, self._draws)
        self._state = last(run)
        return run._asdict(), [{"acceptance_rate": run.acceptance.mean()}]
