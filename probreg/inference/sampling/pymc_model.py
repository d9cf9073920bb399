"""The posterior as a PyMC model, for NUTS and for users to extend."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.sparse
import pytensor.tensor as pt
from scipy import sparse

from probreg.array_types import Array, Matrix
from probreg.data.design import Design
from probreg.data.frames.source import in_memory
from probreg.data.groups import GroupRows
from probreg.data.input_rows import InputRows
from probreg.errors import DataError
from probreg.families import Family
from probreg.families.sets import Sets
from probreg.inference.mode import LogPosterior
from probreg.inference.sampling.ordering import Ordering
from probreg.inference.sampling.variables import DIMENSIONS, coordinates, variables
from probreg.inference.sampling.whitening import Whitened
from probreg.limits import check_dense, check_memory

FREE_VARIABLE = "whitened"


class Origin(NamedTuple):
    """The posterior that a model was built from, and the model's contents at the time."""

    posterior: Whitened
    contents: list[Any]


class WithPrior(NamedTuple):
    """theta = centre + prior() @ axes, where `prior` puts variables of its own in the model."""

    target: LogPosterior
    centre: Array
    axes: Array
    prior: Callable[[], Any]


class GivenRows(NamedTuple):
    """The fitted rows as the user gave them: with trials, `labels` counts the events.

    `positions` says where they lie in the data, and `counts` has their weights.
    """

    positions: Array
    x: Matrix
    labels: Array
    counts: Array
    offset: Array | None
    trials: Array | None
    sets: Array | None
    groups: tuple[GroupRows, ...]

    @classmethod
    def of(cls, design: Design, what: str) -> "GivenRows":
        inputs = rows_in_memory(design, what)
        (rows,) = design.observations.collect(lambda rows: rows)
        positions = np.arange(len(inputs)) if inputs.positions is None else inputs.positions
        counts = inputs.row_weights if inputs.copies is None else inputs.copies
        labels = rows.labels.astype(np.int64)
        given = cls(
            positions, rows.x, labels, counts, rows.offset, inputs.trials, rows.sets, rows.groups
        )
        if inputs.trials is None:
            return given
        _, first, units = np.unique(positions, return_index=True, return_inverse=True)
        events = np.bincount(units, labels * inputs.row_weights / counts)
        return given.take(first)._replace(labels=events.round().astype(np.int64))

    def take(self, rows: Array) -> "GivenRows":
        arrays: list[Any] = [None if part is None else part[rows] for part in self[:-1]]
        return GivenRows._make([*arrays, tuple(each.take(rows) for each in self.groups)])

    def repeated(self) -> "GivenRows":
        """With each row, or each whole set, as often as its count says."""
        if (self.counts == 1).all():
            return self
        total = int(self.counts.sum())
        check_memory(
            total * (3 * self.x.size / len(self.counts) + 10),
            f"A PyMC model of {total:,} observations",
            "Use to_pymc(observed=False), which holds each row once with its count.",
        )
        counts = self.counts.astype(np.int64)
        rows = np.arange(len(counts)).repeat(counts)
        if self.sets is None:
            return self.take(rows)._replace(counts=np.ones(total))
        copy = np.arange(total) - (counts.cumsum() - counts)[rows]
        sets = np.unique(self.sets[rows] * counts.max() + copy, return_inverse=True)[1]
        order = np.argsort(sets, kind="stable")
        return self.take(rows[order])._replace(counts=np.ones(total), sets=sets[order])


# Puts more variables in the model, and returns what they add to these rows' logits.
Added = Callable[[GivenRows], Any]


def rows_in_memory(design: Design, what: str) -> InputRows:
    way_out = "Use posterior() with its default sampler, or build the model on frame.compute()."
    return in_memory(design.fitted, what, way_out)


def to_pymc(target: LogPosterior, design: Design, observed: bool = True) -> pm.Model:
    rows = GivenRows.of(design, "to_pymc()")
    check_dense(design.schema.size, "to_pymc()")
    return for_users(Whitened.at_mode(target, target.mode()), rows, observed)


def for_users(
    posterior: Whitened | WithPrior, rows: GivenRows, observed: bool, added: Added | None = None
) -> pm.Model:
    """Counted rows are repeated, so that each log-likelihood is of one."""
    if not isinstance(observed, bool | np.bool_):
        raise DataError(f"observed must be True or False, not {observed!r}.")
    if observed:
        return build_model(posterior, rows.repeated(), added)
    with pm.Model(coords={"row": rows.positions}) as model:
        dims = "row", "between" if posterior.target.likelihood.schema.ordinal else "outcome"
        pm.Deterministic("logits", _logits(posterior, rows, added), dims=dims)
        for name in ("labels", "counts", "trials", "sets"):
            if getattr(rows, name) is not None:
                _whole_numbers(name, getattr(rows, name))
    return model


def build_model(
    posterior: Whitened | WithPrior, rows: GivenRows, added: Added | None = None
) -> pm.Model:
    """`y` observes each row once. Where rows carry counts, a Potential adds the rest."""
    family = posterior.target.likelihood.parameters.family
    # PyTensor caches by constants. With none, not even a shape, one compilation serves other data.
    with pm.Model() as model:
        model.add_coord("row", length=len(rows.labels))
        _observe(_logits(posterior, rows, added), rows, family)
    if added is None and isinstance(posterior, Whitened):
        model.probreg_origin = Origin(posterior, contents(model))
    return model


def _prior(posterior: Whitened) -> Any:
    """The whitened coefficients, with their logits in order if they have to be."""
    mean = pm.Data("prior_mean", posterior.prior_mean)
    sd = pm.Data("prior_sd", posterior.prior_precision**-0.5)
    if (ordering := posterior.frame.ordering) is None:
        return pm.Normal(FREE_VARIABLE, mean, sd, shape=mean.shape)
    # Flat, so that PyMC refuses to draw from the prior: its draws would ignore the Potential.
    free = pm.Flat(FREE_VARIABLE, shape=mean.shape)
    ordered, log_jacobian = as_data(ordering).ordered(free, pt)
    pm.Potential("prior", log_jacobian - 0.5 * (((ordered - mean) / sd) ** 2).sum())
    return ordered


def as_data(ordering: Ordering) -> Ordering:
    return Ordering(*(pm.Data(f"ordering_{name}", a) for name, a in ordering._asdict().items()))


def _coefficients(posterior: Whitened | WithPrior) -> dict[str, Any]:
    """`beta` and any `cutpoints`, in the data's units."""
    parameters = posterior.target.likelihood.parameters
    pm.modelcontext(None).add_coords(coordinates(parameters.schema))
    centre, axes = (
        parameters.predictor.matrix(parameters.to_data_units(each))
        for each in (posterior.centre, posterior.axes)
    )
    centre, axes = pm.Data("centre", centre), pm.Data("axes", axes.reshape(len(axes), -1))
    free = _prior(posterior) if isinstance(posterior, Whitened) else posterior.prior()
    matrix = centre + (free @ axes).reshape(centre.shape)
    return {
        name: pm.Deterministic(name, value, dims=DIMENSIONS[name])
        for name, value in variables(parameters.schema, matrix).items()
    }


def _logits(posterior: Whitened | WithPrior, rows: GivenRows, added: Added | None) -> Any:
    """(rows, logits)."""
    schema, named = posterior.target.likelihood.schema, _coefficients(posterior)
    beta, intercept = named["beta"], schema.encoder.intercept and not schema.ordinal
    if sparse.issparse(rows.x):
        x = pytensor.sparse.as_sparse_variable(sparse.csr_matrix(rows.x, dtype=float))
        logits = pytensor.sparse.structured_dot(x, beta[:, int(intercept) :].T)
        logits = logits + beta[:, 0] if intercept else logits
    else:
        x = np.column_stack([np.ones((len(rows.labels), int(intercept))), rows.x])
        logits = pm.Data("x", x, dims=("row", "term")) @ beta.T
    if schema.ordinal:
        logits = (logits if schema.each_cut else logits[:, 0, None]) - named["cutpoints"]
    if added is not None:
        logits = logits + added(rows)
    if rows.offset is None:
        return logits
    return logits + pm.Data("offset", rows.offset, dims="row")[:, None]


def _observe(logits: Any, rows: GivenRows, family: type[Family]) -> None:
    family.require("pymc_outcome", "A PyMC model")
    labels = _whole_numbers("labels", rows.labels)
    if rows.sets is not None:
        family = family.within(Sets(rows.sets, rows.labels == 1))
    if rows.trials is None:
        y = family.pymc_outcome("y", logits, observed=labels, dims="row")
    else:
        trials = _whole_numbers("trials", rows.trials)
        y = pm.Binomial("y", trials, logit_p=logits[:, 0], observed=labels, dims="row")
    if (rows.counts != 1).any():
        counts = _whole_numbers("counts", rows.counts)
        pm.Potential("repeats", ((counts - 1) * pm.logp(y, labels)).sum())


def _whole_numbers(name: str, values: Array) -> Any:
    # pm.Data would turn int64 into int32, which a count can outgrow.
    fits = values.max() <= np.iinfo(np.int32).max
    return pm.Data(name, values.astype(np.int32 if fits else float), dims="row")


def contents(model: pm.Model) -> list[Any]:
    """What the density depends on: its variables, and the arrays that pm.set_data replaces."""
    arrays = [data.get_value(borrow=True, return_internal_type=True) for data in model.data_vars]
    return [*model.basic_RVs, *model.potentials, *arrays]
