"""Non-centred group effects in a PyMC model, for NUTS and for users to extend."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.inference.mode import LogPosterior
from probreg.inference.sampling.grouped.start import Start
from probreg.inference.sampling.grouped.variables import coordinates, dimensions, effect_name
from probreg.inference.sampling.pymc_model import GivenRows, for_users
from probreg.likelihood.grouped.block import loading
from probreg.limits import check_dense
from probreg.predictors.parameters import Parameters
from probreg.priors.groups import ScalesPrior

_SDS, _PARTIALS = "working_sd", "partial_correlation"


def to_pymc(
    target: LogPosterior, design: Design, prior: ScalesPrior, observed: bool = True
) -> pm.Model:
    labels = [each.levels or () for each in design.schema.groups]
    rows = GivenRows.of(design, "to_pymc()")
    check_dense(design.schema.size, "to_pymc()")
    effects = NonCentred(target.likelihood.parameters, prior, labels)
    return for_users(Start.of(target, design, prior).whitened, rows, observed, effects)


@dataclass(frozen=True, eq=False)
class NonCentred:
    """Calling it puts the effects in the current model, and gives their part of the logits."""

    parameters: Parameters
    prior: ScalesPrior
    labels: Sequence[Sequence[Any]] | None = None

    def __call__(self, rows: GivenRows) -> Any:
        scales, to_logits = self.prior.scales, self._to_logits
        pm.modelcontext(None).add_coords(coordinates(self.parameters.schema, scales, self.labels))
        dims, root = dimensions(scales), scales.transform @ self._root()
        sds = pm.Deterministic("group_sd", pt.sqrt((root**2).sum(axis=1)), dims=dims["group_sd"])
        if scales.size > scales.n_terms:
            correlations = (root @ root.T / pt.outer(sds, sds))[tuple(scales.pairs)]
            pm.Deterministic("group_correlation", correlations, dims=dims["group_correlation"])
        logits = pt.constant(0.0)
        for f, (factor, terms) in enumerate(zip(scales.factors, scales.terms, strict=True)):
            u = pm.Normal(f"spherical_{f}", shape=self._shape(f))
            effects = pt.tensordot(root[terms, terms], u @ to_logits.T, [[1], [1]]).swapaxes(0, 1)
            name, own = effect_name(factor), rows.groups[f]
            effects = pm.Deterministic(name, effects, dims=dims[name])
            codes = pm.Data(f"group_codes_{f}", own.codes.astype(np.int32), dims="row")
            logits += (effects[codes] * pm.Data(f"group_x_{f}", own.x)[:, :, None]).sum(axis=1)
        return logits[:, 0, None] if len(to_logits) == 1 else logits

    def point(self, entries: Array, rng: np.random.Generator) -> dict[str, Array]:
        """Values of the free variables for a chain to start from, near these scales."""
        scales = self.prior.scales
        point = {f"{_SDS}_log__": scales.phi(entries)[0][: scales.n_terms]}
        if scales.size > scales.n_terms:
            point[f"{_PARTIALS}_logodds__"] = np.zeros(scales.size - scales.n_terms)
        point |= {f"spherical_{f}": np.zeros(self._shape(f)) for f in range(len(scales.factors))}
        return {name: each + 0.1 * rng.standard_normal(each.shape) for name, each in point.items()}

    def read(self, draws: dict[str, Array]) -> tuple[Array, list[Array]]:
        """From draws of the free variables: the entries, and each factor's working effects."""
        scales, sds = self.prior.scales, np.exp(draws[f"{_SDS}_log__"])
        partials = np.tanh(draws.get(f"{_PARTIALS}_logodds__", sds[..., :0]) / 2)
        root = self.prior.root(sds, partials)
        effects = [
            root[..., None, terms, terms].astype(np.float32)
            @ draws[f"spherical_{f}"].astype(np.float32)
            for f, terms in enumerate(scales.terms)
        ]
        return root[(..., *scales.positions)], effects

    @property
    def _to_logits(self) -> Array:
        to_logits = loading(self.parameters)
        return to_logits[: to_logits.shape[1]]

    def _shape(self, f: int) -> tuple[int, int, int]:
        factor = self.prior.scales.factors[f]
        return factor.n_levels, len(factor.terms), len(self._to_logits)

    def _root(self) -> Any:
        sds, shapes = pm.HalfNormal(_SDS, self.prior.sds), self.prior.partial_shapes
        if not len(shapes):
            return pt.diag(sds)
        return self.prior.root(sds, 2 * pm.Beta(_PARTIALS, shapes, shapes) - 1, pt)
