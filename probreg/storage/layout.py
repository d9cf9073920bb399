"""What a saved file holds for each kind of fit.

The kinds and keys here are the file format, and every later release must read them. When a class
changes, keep the key and map it to the new attribute. A new key needs a new format version,
and a function in migrations.py that gives it to earlier files.
"""

import functools
from dataclasses import replace
from typing import Any

from probreg.fits.comparison import Comparison
from probreg.fits.descent import DescentFit
from probreg.fits.firth import FirthFit
from probreg.fits.map import MAPFit
from probreg.fits.mle import MLEFit
from probreg.fits.one_vs_rest import OneVsRest
from probreg.fits.posterior import PosteriorFit
from probreg.inference.sampling.record import Run
from probreg.inference.separation.cone import Cone
from probreg.inference.separation.directions import Separation
from probreg.predictors.basis import Basis
from probreg.priors.gaussian import GaussianPrior
from probreg.results.estimates import Draws, PointEstimates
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
    mix=("rotation", optional(ARRAY)),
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
_WHOLE_POINT = record(
    lambda **fields: checked(PointEstimates(**fields)),
    model=("schema", SCHEMA),
    basis=_BASIS,
    theta=ARRAY,
    covariance=optional(ARRAY),
    degrees_of_freedom=optional(NUMBER),
    separation=optional(_SEPARATION),
    unmeasured=("single_cluster_terms", tuple_of(COUNT)),
)
_POINT = Codec(
    lambda value, store: _WHOLE_POINT.write(fit_to_share(value), store), _WHOLE_POINT.read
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
# The draws themselves are stored once, in the run.
_DRAWS = record(dict, model=("schema", SCHEMA), basis=_BASIS)


def _posterior(_estimates: dict[str, Any], _run: Run, **fields: Any) -> PosteriorFit:
    theta = _run.theta.reshape(-1, *_run.theta.shape[2:])
    draws: Any = checked(Draws(theta=theta, **_estimates))
    return PosteriorFit(_estimates=draws, _run=_run, **fields)


def _fit(build: Any, estimates: Codec = _POINT, **fields: tuple[str, Codec]) -> Codec:
    without_rows = functools.partial(build, _training=None)
    return record(without_rows, estimates=("_estimates", estimates), loglik=NUMBER, **fields)


def _write(saved: Any, store: Store) -> dict[str, Any]:
    kind = "comparison" if isinstance(saved, Comparison) else saved.method
    findings = {
        key: codec.write(vars(saved)[name], store)
        for key, (name, codec) in FINDINGS.items()
        if name in vars(saved)
    }
    if isinstance(saved, MAPFit):
        saved = replace(saved, _estimates=saved._with_intervals())
    return {"kind": kind, **_KINDS[kind].write(saved, store), "findings": findings}


def _read(stored: dict[str, Any], store: Store) -> Any:
    loaded = _KINDS[stored["kind"]].read(stored, store)
    for key, value in stored["findings"].items():
        name, codec = FINDINGS[key]
        vars(loaded)[name] = codec.read(value, store)
    return loaded


CONTENT = Codec(_write, _read)

_FIRTH = _fit(FirthFit, refits=("_refits", optional(named(ARRAY))))
_KINDS = {
    "comparison": record(lambda _fits: Comparison(_fits), fits=("_fits", named(CONTENT))),
    "one_vs_rest": record(
        functools.partial(OneVsRest, _training=None),
        model=("_schema", SCHEMA),
        fits=("_fits", tuple_of(CONTENT)),
        loglik=NUMBER,
    ),
    "mle": _fit(MLEFit, sandwich=("_sandwich", optional(TEXT)), refits=("_refits", named(ARRAY))),
    # A file without `refits` has Wald intervals.
    "firth": Codec(
        _FIRTH.write, lambda stored, store: _FIRTH.read({"refits": None} | stored, store)
    ),
    "map": _fit(MAPFit, prior=("_prior", _PRIOR)),
    "posterior": _fit(_posterior, _DRAWS, prior=("_prior", _PRIOR), run=("_run", _RUN)),
    "gradient_descent": _fit(
        DescentFit,
        basis=("_basis", _BASIS),
        losses=("_losses", ARRAY),
        weights=("_weights", ARRAY),
        status=("_status", TEXT),
        steps=("_steps", TEXT),
        prior=("_prior", optional(_PRIOR)),
    ),
}

# What a fit works out from its rows and then keeps, as (attribute, codec) under each key.
FINDINGS = {
    "data_fingerprint": ("_data_fingerprint", TEXT),
    "rows_fingerprint": ("_rows_fingerprint", TEXT),
    "laplace_problem": ("_laplace_problem", optional(TEXT)),
    "elpd": ("_elpd", tuple_of(NUMBER)),
    "loo_problem": ("_loo_problem", optional(TEXT)),
}
