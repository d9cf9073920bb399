"""The posterior as a PyMC model, for NUTS and for users to extend."""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.sparse
from scipy import sparse

from probreg.data.design import Design
from probreg.data.frames.source import in_memory
from probreg.data.schema import Observations
from probreg.families import Family
from probreg.inference.mode import LogPosterior
from probreg.inference.sampling.whitening import Whitened
from probreg.limits import check_dense

FREE_VARIABLE = "whitened"


class Origin(NamedTuple):
    """The posterior that a model was built from, and the model's contents at the time."""

    posterior: Whitened
    contents: list[Any]


def to_pymc(target: LogPosterior, design: Design) -> pm.Model:
    """A model of whitened coefficients, with `beta` in the data's units.

    `y` observes each row once. Where rows carry counts, the Potential `repeats` adds the rest.
    """
    rows_in_memory(design, "to_pymc()")
    check_dense(design.schema.size, "to_pymc()")
    return build_model(Whitened.at_mode(target, target.mode()), design)


def rows_in_memory(design: Design, what: str) -> Observations:
    way_out = "Use posterior() with its default sampler, or build the model on frame.compute()."
    return in_memory(design.observations, what, way_out)


def build_model(posterior: Whitened, design: Design) -> pm.Model:
    schema, parameters = design.schema, posterior.target.likelihood.parameters
    rows = rows_in_memory(design, "A PyMC model")
    coords = {"outcome": list(schema.classes[1:]), "term": list(schema.terms)}
    dims = ("outcome", "term")
    # PyTensor caches by constants. With none, not even a shape, one compilation serves other data.
    with pm.Model(coords=coords) as model:
        model.add_coord("row", length=len(rows.labels))
        prior_mean = pm.Data("prior_mean", posterior.prior_mean)
        prior_sd = pm.Data("prior_sd", posterior.prior_precision**-0.5)
        u = pm.Normal(FREE_VARIABLE, prior_mean, prior_sd, shape=prior_mean.shape)
        centre = pm.Data(
            "centre",
            parameters.predictor.matrix(parameters.to_data_units(posterior.centre)),
            dims=dims,
        )
        axes = pm.Data("axes", parameters.to_data_units(posterior.axes))
        beta = pm.Deterministic("beta", centre + (u @ axes).reshape(centre.shape), dims=dims)
        _observe(_logits(beta, rows, schema.encoder.intercept), rows, parameters.family)
    model.probreg_origin = Origin(posterior, contents(model))
    return model


def _logits(beta: Any, rows: Observations, intercept: bool) -> Any:
    """(rows, outcomes)."""
    if sparse.issparse(rows.x):
        x = pytensor.sparse.as_sparse_variable(sparse.csr_matrix(rows.x, dtype=float))
        logits = pytensor.sparse.structured_dot(x, beta[:, int(intercept) :].T)
        logits = logits + beta[:, 0] if intercept else logits
    else:
        x = np.column_stack([np.ones((len(rows.labels), int(intercept))), rows.x])
        logits = pm.Data("x", x, dims=("row", "term")) @ beta.T
    if rows.offset is None:
        return logits
    return logits + pm.Data("offset", rows.offset, dims="row")[:, None]


def _observe(logits: Any, rows: Observations, family: type[Family]) -> None:
    labels = pm.Data("labels", rows.labels.astype(np.int32), dims="row")
    family.require("pymc_outcome", "A PyMC model")
    y = family.pymc_outcome("y", logits, observed=labels, dims="row")
    if rows.weights is not None:
        counts = pm.Data("counts", rows.weights.astype(float), dims="row")
        pm.Potential("repeats", ((counts - 1) * pm.logp(y, labels)).sum())


def contents(model: pm.Model) -> list[Any]:
    """What the density depends on: its variables, and the arrays that pm.set_data replaces."""
    arrays = [data.get_value(borrow=True, return_internal_type=True) for data in model.data_vars]
    return [*model.basic_RVs, *model.potentials, *arrays]
