"""What a saved file holds.

The kinds and keys here are the file format, and every later release must read them. When a class
changes, keep the key and map it to the new attribute. A new key needs a new format version,
and a function in migrations.py that gives it to earlier files.
"""

from types import SimpleNamespace
from typing import Any

from probreg.inference.sampling.record import Run
from probreg.inference.separation.cone import Cone
from probreg.inference.separation.directions import Separation
from probreg.predictors.basis import Basis
from probreg.predictors.parameters import Parameters
from probreg.priors.gaussian import GaussianPrior
from probreg.results.estimates import Estimates
from probreg.results.record import Descent, FitRecord, OneVsRestRecord, Sandwich, Saved
from probreg.results.uncertainty import DeltaMethod, Draws
from probreg.storage.codecs import (
    ARRAY,
    COUNT,
    CSR,
    FLAG,
    NUMBER,
    SCHEMA,
    TEXT,
    Codec,
    Store,
    named,
    optional,
    record,
    tuple_of,
)
from probreg.storage.separating_rows import SignsOnly, fit_to_share
from probreg.storage.shapes import checked

_BASIS = record(
    Basis,
    intercept=FLAG,
    centre=ARRAY,
    scale=ARRAY,
    rotation=optional(ARRAY),
    aliased=tuple_of(COUNT),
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
    model=SCHEMA,
    basis=_BASIS,
    theta=optional(ARRAY),
    covariance=optional(ARRAY),
    degrees_of_freedom=optional(NUMBER),
    separation=optional(_SEPARATION),
    single_cluster_terms=tuple_of(COUNT),
)
_PRIOR = record(
    GaussianPrior,
    mean=ARRAY,
    root=CSR,
    description=TEXT,
    depends_on_reference=FLAG,
    is_default=FLAG,
)
_RUN = record(
    Run,
    theta=ARRAY,
    sampler=TEXT,
    description=TEXT,
    r_hat=ARRAY,
    ess_bulk=ARRAY,
    ess_tail=ARRAY,
    stats=named(ARRAY),
    problems=tuple_of(TEXT),
)
_FINDINGS = {
    "data_fingerprint": TEXT,
    "rows_fingerprint": TEXT,
    "laplace_problem": optional(TEXT),
    "elpd": tuple_of(NUMBER),
    "loo_problem": optional(TEXT),
    "wald_by_default": FLAG,
}
_FIT = record(
    dict,
    estimates=_ESTIMATES,
    loglik=NUMBER,
    sandwich=optional(record(Sandwich, kind=TEXT, column=optional(TEXT), clusters=optional(COUNT))),
    prior=optional(_PRIOR),
    run=optional(_RUN),
    descent=optional(
        record(Descent, basis=_BASIS, losses=ARRAY, weights=ARRAY, status=TEXT, steps=TEXT)
    ),
    refits=named(ARRAY),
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


def _write_fit(fit: FitRecord, store: Store) -> dict[str, Any]:
    estimates = fit_to_share(fit.estimates)
    # A posterior's draws are stored once, in its run.
    point: Any = None if fit.run else estimates.uncertainty
    fields = SimpleNamespace(
        model=estimates.schema,
        basis=estimates.parameters.basis,
        theta=point and point.theta,
        covariance=point and point.covariance,
        degrees_of_freedom=point and point.df,
        separation=estimates.separation,
        single_cluster_terms=estimates.single_cluster_terms,
    )
    stored = _FIT.write(SimpleNamespace(**vars(fit) | {"estimates": fields}), store)
    return {"kind": fit.method, **stored}


def _read_fit(stored: dict[str, Any], store: Store) -> FitRecord:
    fields = _FIT.read(stored, store)
    if fields[needed := _NEEDS[stored["kind"]]] is None:
        raise KeyError(needed)
    saved, run = SimpleNamespace(**fields.pop("estimates")), fields["run"]
    estimates = Estimates(
        Parameters.of(saved.model, saved.basis),
        Draws(run.theta.reshape(-1, run.theta.shape[2]))
        if run
        else DeltaMethod(saved.theta, saved.covariance, saved.degrees_of_freedom),
        saved.separation,
        saved.single_cluster_terms,
    )
    return checked(FitRecord(stored["kind"], estimates, **fields))


_ANY_FIT = Codec(_write_fit, _read_fit)
_ONE_VS_REST = record(
    OneVsRestRecord, model=("schema", SCHEMA), fits=tuple_of(_ANY_FIT), loglik=NUMBER
)


def _write(saved: Saved, store: Store) -> dict[str, Any]:
    if isinstance(saved, dict):
        return {"kind": "comparison", "fits": named(_ANY_FIT).write(saved, store)}
    if isinstance(saved, OneVsRestRecord):
        return {"kind": "one_vs_rest", **_ONE_VS_REST.write(saved, store)}
    return _write_fit(saved, store)


def _read(stored: dict[str, Any], store: Store) -> Saved:
    if stored["kind"] == "comparison":
        return named(_ANY_FIT).read(stored["fits"], store)
    return (_ONE_VS_REST if stored["kind"] == "one_vs_rest" else _ANY_FIT).read(stored, store)


CONTENT = Codec(_write, _read)
