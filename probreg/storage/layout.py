"""What a saved file holds.

The kinds and keys here are the file format, and every later release must read them. When a class
changes, keep the key and map it to the new attribute. A new key needs a new format version,
and a function in migrations.py that gives it to earlier files.
"""

import json
from dataclasses import replace
from typing import Any

from scipy import sparse

from probreg.data.schema import Schema
from probreg.inference.sampling.record import Run
from probreg.inference.separation.cone import Cone
from probreg.inference.separation.directions import Separation
from probreg.limits import MAX_COEFFICIENTS
from probreg.predictors.basis import Basis
from probreg.predictors.parameters import Parameters
from probreg.priors.gaussian import GaussianPrior
from probreg.priors.learned import LearnedSd
from probreg.results.checks.dispersion import Dispersion
from probreg.results.estimates import Estimates
from probreg.results.record import (
    Descent,
    FitRecord,
    OneVsRestRecord,
    PooledRecord,
    Sandwich,
    Saved,
    SurveySize,
)
from probreg.results.uncertainty import DeltaMethod, Draws
from probreg.storage import codecs
from probreg.storage.aliased_rows import without_relations
from probreg.storage.codecs import ARRAY, COUNT, FLAG, NUMBER, TEXT, Codec, optional, record
from probreg.storage.groups import GROUPS, INTEGRATION, with_groups
from probreg.storage.schema_json import schema_from_json, schema_to_json
from probreg.storage.separating_rows import SignsOnly, fit_to_share
from probreg.storage.shapes import checked


def _read_schema(stored: Any, store: codecs.Store) -> Schema:
    """The fits of one model share one schema again."""
    key = json.dumps(stored)
    if key not in store.schemas:
        store.schemas[key] = schema_from_json(stored)
    return store.schemas[key]


def _csr(shape: tuple[int, int], data: Any, indices: Any, indptr: Any) -> Any:
    codecs.require(max(shape) <= MAX_COEFFICIENTS * 10, f"a sparse matrix has the shape {shape}")
    matrix = sparse.csr_array((data, indices, indptr), shape=shape)
    matrix.check_format(full_check=True)
    return matrix


def _of_a_point(name: str) -> Any:
    return lambda of: None if isinstance(of.uncertainty, Draws) else getattr(of.uncertainty, name)


_SCHEMA = Codec(lambda schema, _: schema_to_json(schema), _read_schema)
_BASIS = record(
    Basis,
    intercept=FLAG,
    centre=ARRAY,
    scale=ARRAY,
    rotation=optional(ARRAY),
    aliased=codecs.tuple_of(COUNT),
    null=optional(ARRAY),
)
_WITH_CONE = record(
    Separation, directions=ARRAY, cone=record(Cone, constraints=ARRAY, interior=ARRAY)
)
_SIGNS_ONLY = record(SignsOnly, directions=ARRAY, rising=ARRAY)
_SEPARATION = Codec(
    lambda value, store: (_WITH_CONE if hasattr(value, "cone") else _SIGNS_ONLY).write(
        value, store
    ),
    lambda stored, store: (_WITH_CONE if "cone" in stored else _SIGNS_ONLY).read(stored, store),
)
_ESTIMATES = record(
    dict,
    model=(lambda estimates: estimates.schema, _SCHEMA),
    basis=(lambda estimates: estimates.parameters.basis, _BASIS),
    # A posterior has none of these three: its draws are stored once, in its run.
    theta=(_of_a_point("theta"), optional(ARRAY)),
    covariance=(_of_a_point("covariance"), optional(ARRAY)),
    degrees_of_freedom=(_of_a_point("df"), optional(NUMBER)),
    separation=optional(_SEPARATION),
    single_cluster_terms=codecs.tuple_of(COUNT),
    groups=optional(GROUPS),
)
_LEARNED = record(
    LearnedSd, rows=ARRAY, rank=COUNT, sd=NUMBER, log_error=NUMBER, draws=optional(ARRAY)
)
_PRIOR = record(
    GaussianPrior,
    mean=ARRAY,
    root=(
        lambda prior: sparse.csr_array(prior.root),
        record(_csr, shape=codecs.tuple_of(COUNT), data=ARRAY, indices=ARRAY, indptr=ARRAY),
    ),
    description=TEXT,
    depends_on_reference=FLAG,
    is_default=FLAG,
    learned=optional(_LEARNED),
)
_RUN = record(
    Run,
    theta=ARRAY,
    sampler=TEXT,
    description=TEXT,
    r_hat=ARRAY,
    ess_bulk=ARRAY,
    ess_tail=ARRAY,
    stats=codecs.named(ARRAY),
    problems=codecs.tuple_of(TEXT),
)
_SURVEY = record(SurveySize, rows=COUNT, df=NUMBER, strata=COUNT, psus=COUNT, single=COUNT)
_SANDWICH = record(
    Sandwich, kind=TEXT, column=optional(TEXT), clusters=optional(COUNT), survey=optional(_SURVEY)
)
_FINDINGS = {
    "curves_cross": FLAG,
    "curves_touch": FLAG,
    "data_fingerprint": TEXT,
    "rows_fingerprint": TEXT,
    "laplace_problem": optional(TEXT),
    "constant_in_sets": TEXT,
    "elpd": codecs.tuple_of(NUMBER),
    "mixing": codecs.tuple_of(NUMBER),
    "group_prior": codecs.tuple_of(NUMBER),
    "loo_problem": optional(TEXT),
    "dispersion": optional(
        record(Dispersion, **dict.fromkeys(Dispersion._fields[:-1], NUMBER), small_counts=FLAG)
    ),
    "wald_by_default": FLAG,
}
_FIT = record(
    dict,
    estimates=(lambda fit: fit_to_share(fit.estimates), _ESTIMATES),
    loglik=NUMBER,
    sandwich=optional(_SANDWICH),
    prior=optional(_PRIOR),
    run=optional(_RUN),
    descent=optional(
        record(Descent, basis=_BASIS, losses=ARRAY, weights=ARRAY, status=TEXT, steps=TEXT)
    ),
    integration=optional(INTEGRATION),
    refits=(lambda fit: fit.profiles, codecs.named(ARRAY)),
    findings=Codec(
        lambda found, store: {
            key: _FINDINGS[key].write(found[key], store) for key in sorted(found)
        },
        lambda stored, store: {key: _FINDINGS[key].read(v, store) for key, v in stored.items()},
    ),
)
# For each kind of fit, the field that it cannot do without.
_NEEDS = {"mle": "estimates", "firth": "estimates", "map": "prior", "posterior": "run"}
_NEEDS |= {"gradient_descent": "descent"}


def _read_fit(stored: dict[str, Any], store: codecs.Store) -> FitRecord:
    fields = _FIT.read(stored, store)
    if fields[needed := _NEEDS[stored["kind"]]] is None:
        raise KeyError(needed)
    saved, run = fields.pop("estimates"), fields["run"]
    fields["profiles"] = fields.pop("refits")
    parameters = Parameters.of(saved.pop("model"), saved.pop("basis"))
    point = DeltaMethod(*map(saved.pop, ("theta", "covariance", "degrees_of_freedom")))
    uncertainty = Draws(run.theta.reshape(-1, run.theta.shape[2])) if run else point
    groups = saved.pop("groups")
    if groups and not run and fields["integration"] is None:
        raise KeyError("integration")
    fit = FitRecord(stored["kind"], Estimates(parameters, uncertainty, **saved), **fields)
    return checked(replace(fit, estimates=with_groups(fit.estimates, groups)))


def _kind(saved: Saved) -> str:
    if isinstance(saved, FitRecord):
        return saved.method
    if isinstance(saved, PooledRecord):
        return "pooled"
    return "comparison" if isinstance(saved, dict) else "one_vs_rest"


_FITS = dict.fromkeys(
    _NEEDS, Codec(lambda fit, store: _FIT.write(without_relations(fit), store), _read_fit)
)
_ANY_FIT = codecs.one_of(_kind, **_FITS)
_POOLED = record(PooledRecord, fits=codecs.tuple_of(_ANY_FIT))
_COMPARED = codecs.one_of(_kind, pooled=_POOLED, **_FITS)
CONTENT = codecs.one_of(
    _kind,
    pooled=_POOLED,
    comparison=record(lambda fits: fits, fits=(dict, codecs.named(_COMPARED))),
    one_vs_rest=record(
        lambda model, **rest: OneVsRestRecord(model, **rest),
        model=(lambda saved: saved.schema, _SCHEMA),
        fits=codecs.tuple_of(_ANY_FIT),
        loglik=NUMBER,
    ),
    **_FITS,
)
