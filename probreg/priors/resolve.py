"""A stated prior and a design give the one Gaussian that the MAP and the posterior share."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from probreg.array_types import Array, Matrix
from probreg.data.design import Design
from probreg.limits import check_memory
from probreg.predictors.parameters import predictor_of
from probreg.priors.contrasts import default_contrasts, has_implicit_intercept
from probreg.priors.gaussian import GaussianPrior, conditional_root, marginal_root
from probreg.priors.learned import LearnedSd
from probreg.priors.roots import from_entries, kronecker, stacked
from probreg.priors.scales import tie_root
from probreg.priors.spec import INTERCEPT_SD, Prior
from probreg.priors.statement import LEARNED, Statement, describe


def resolve_prior(prior: Prior, design: Design) -> GaussianPrior:
    """Coefficients with a Normal are independent.

    Slopes that share a ScaledNormal, the default included, have the joint marginal that they
    would have if it covered every slope. An intercept without a Normal is centred, given the
    slopes, so that the logit is zero at the columns' means.
    """
    schema = design.schema
    statement = Statement.of(prior, schema)
    as_printed, mean, sd = statement
    predictor = predictor_of(schema)
    root = _by_cut(statement, design) if schema.ordinal else _root(statement, design)
    if schema.encoder.intercept and mean.any():
        centred = ~as_printed[:, 0]
        mean[centred, 0] -= mean[centred] @ _column_means(design)
    has_reference = len(mean) > 1 and not schema.ordinal
    flat = predictor.vector(mean)
    flat.flags.writeable = False
    return GaussianPrior(
        mean=flat,
        root=root,
        description=describe(prior, statement, schema),
        depends_on_reference=has_reference and bool(as_printed.any() or (sd != sd[0]).any()),
        is_default=not as_printed.any() and np.array_equal(sd, Statement.default(schema).sd),
        learned=LearnedSd.of(root, sd == LEARNED, schema) if (sd == LEARNED).any() else None,
    )


def _root(statement: Statement, design: Design) -> Matrix:
    roots = [*_independent(statement), *_slopes(statement, design), *_intercepts(statement, design)]
    return stacked(roots)


def _by_cut(statement: Statement, design: Design) -> Matrix:
    """Each cut has a two-class prior. Given the shared slopes, the cuts are independent."""
    cuts, width = design.schema.shape
    is_own = np.isin(np.arange(width), design.schema.own_columns)
    roots: list[Matrix] = []
    for cut in range(cuts):
        if not cut or any((part[cut] != part[cut - 1]).any() for part in statement):
            root = _root(Statement(*(part[[cut]] for part in statement)), design)
            own = conditional_root(root, is_own)
        roots.append(own if cut else sparse.vstack([marginal_root(root, ~is_own), own]))
    return sparse.block_diag(roots, format="csr") @ predictor_of(design.schema).sparse_matrix()


def _independent(statement: Statement) -> Iterator[Matrix]:
    (columns,) = statement.as_printed.ravel().nonzero()
    if count := len(columns):
        values = 1 / statement.sd.ravel()[columns]
        yield from_entries(values, np.arange(count), columns, (count, statement.sd.size))


def _slopes(statement: Statement, design: Design) -> Iterator[Matrix]:
    has_intercept = design.schema.encoder.intercept
    scaled = ~statement.as_printed
    scaled[:, : int(has_intercept)] = False
    if not scaled.any():
        return
    every_outcome = np.ones(len(scaled), dtype=bool)
    unit_root = _tied(default_contrasts(design), every_outcome)
    for sd in sorted(set(statement.sd[scaled].tolist())):
        root, kept = unit_root / abs(sd), scaled & (statement.sd == sd)
        if has_implicit_intercept(design.schema.encoder):
            level = _mean_logit(design, every_outcome, INTERCEPT_SD)
            root = stacked([root, level])
        yield root if kept[:, int(has_intercept) :].all() else marginal_root(root, kept.ravel())


def _intercepts(statement: Statement, design: Design) -> Iterator[Matrix]:
    if design.schema.encoder.intercept:
        centred, sds = ~statement.as_printed[:, 0], statement.sd[:, 0]
        for sd in sorted(set(sds[centred].tolist())):
            yield _mean_logit(design, centred & (sds == sd), sd)


def _column_means(design: Design) -> Array:
    means, first = np.ones(len(design.schema.terms)), int(design.schema.encoder.intercept)
    if len(means) > first:
        means[first:] = design.moments.mean
    return means


def _mean_logit(design: Design, outcomes: Array, sd: float) -> Matrix:
    return _tied(_column_means(design)[None] / sd, outcomes)


def _tied(root: Matrix, outcomes: Array) -> Matrix:
    """One outcome's root for all the chosen outcomes, with none of them special."""
    if len(outcomes) == 1:
        return root
    count = int(outcomes.sum())
    tie = np.zeros((count, len(outcomes)))
    tie[:, outcomes] = tie_root(count + 1)[:, 1:]
    check_memory(
        4 * np.count_nonzero(tie) * root.size,
        f"The prior that ties {count + 1} classes over {root.shape[1]:,} columns",
        "Use fewer classes, levels or columns.",
    )
    return kronecker(tie, root)
