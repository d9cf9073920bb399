"""Saving a fit or a comparison, and loading it with or without its training rows."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import probreg
from probreg.data.design import Design
from probreg.data.options import Options
from probreg.errors import DataError, checks_keywords
from probreg.fits.base import Fit
from probreg.fits.comparison import Comparison
from probreg.fits.one_vs_rest import OneVsRest
from probreg.fits.posterior import PosteriorFit
from probreg.fits.training import Training
from probreg.storage.codecs import Store
from probreg.storage.container import damaged, read_container, write_container
from probreg.storage.layout import CONTENT, FINDINGS
from probreg.storage.schema_json import DAMAGE, schema_to_json
from probreg.storage.separating_rows import SignsOnly, restored

_AnyFit = Fit | OneVsRest

# LOO visits every row for every draw. Past this many visits it is saved only if already known.
_MOST_LOGITS_FOR_LOO = 10_000_000


def save(saved: Any, path: str | os.PathLike[str]) -> None:
    """Write a fit or a comparison to one file."""
    target = _as_path(path)
    fits = _fits_in(saved)
    for fit in fits:
        # A formula that cannot be saved is refused before any pass over the rows.
        schema_to_json(fit._schema)
    if isinstance(saved, Comparison):
        saved.summary()
    for fit in fits:
        _complete_findings(fit)
    store = Store()
    document = {
        "written_by": f"probreg {probreg.__version__}",
        "content": CONTENT.write(saved, store),
    }
    write_container(target, document, store.arrays)


@checks_keywords
def load(
    path: str | os.PathLike[str],
    data: Any = None,
    *,
    y: Any = None,
    weights: Any = None,
    offset: Any = None,
) -> Any:
    """Read the fit or the comparison that `save(path)` wrote. No code in the file is run.

    It prints and predicts without its training rows. For `effects()`, `loo()`, `test_terms()`
    and the like, pass those rows as `data`, which is checked against the file's fingerprint.
    Pass `y`, `weights` (of either kind) and `offset` too if the model took them as arrays.
    """
    source = _as_path(path)
    if data is None and any(each is not None for each in (y, weights, offset)):
        raise DataError("y=, weights= and offset= belong to the training rows. Pass data= too.")
    try:
        loaded = _read_file(source)
    except DataError as error:
        raise DataError(f"{source}: {error}") from error
    if data is None:
        return loaded
    return _with_rows(loaded, data, y, Options(weights=weights, offset=offset))


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"path must be a file's name, not a {type(path).__name__}.")
    return Path(path).expanduser()


def _complete_findings(fit: _AnyFit) -> None:
    """Has the fit work out, while it has its rows, all that it may be asked to print."""
    if fit._training is None:
        return
    fit._view(0.95)
    vars(fit)["_data_fingerprint"] = fit._training.design().fingerprint
    for each in fit._fits if isinstance(fit, OneVsRest) else [fit]:
        _ = each._rows_fingerprint, each._data_fingerprint
    if isinstance(fit, PosteriorFit):
        logits = fit._estimates.theta[..., 0].size * fit._schema.n_rows
        if logits <= _MOST_LOGITS_FOR_LOO or "_loo" in vars(fit):
            _ = fit._elpd
            vars(fit)["_loo_problem"] = fit._loo.problem


def _read_file(path: Path) -> Any:
    document, arrays = read_container(path)
    try:
        return CONTENT.read(document["content"], Store(arrays))
    except DataError:
        raise
    except DAMAGE as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)
        raise damaged(cause) from error


def _fits_in(saved: Any) -> list[_AnyFit]:
    return [saved[name] for name in saved] if isinstance(saved, Comparison) else [saved]


def _with_rows(loaded: Any, data: Any, y: Any, options: Options) -> Any:
    """In a comparison of fits to different data, the others stay without their rows."""
    designs: dict[int, Design] = {}
    refusals: list[DataError] = []

    def attached(fit: Any) -> Any:
        key = id(fit._schema)
        try:
            design = designs.get(key) or Design.from_schema(fit._schema, data, y, options)
            designs[key] = design
            return _attach(fit, design)
        except DataError as error:
            refusals.append(error)
            return fit

    if isinstance(loaded, Comparison):
        result = Comparison({name: attached(loaded[name]) for name in loaded})
    else:
        result = attached(loaded)
    if len(refusals) == len(_fits_in(loaded)):
        raise DataError(
            f"These are not the rows that the fit was made from. {refusals[0]} To predict new "
            "rows, leave data= out and call predict_proba(rows)."
        ) from refusals[0]
    return result


def _attach(fit: _AnyFit, design: Design) -> _AnyFit:
    if design.fingerprint != vars(fit).get("_data_fingerprint"):
        schema = fit._schema
        given = {"weights=": schema.weights or schema.sampling_weights, "offset=": schema.offset}
        arrays = [name for name, each in given.items() if each and each.column is None]
        raise DataError(
            f"Their values differ from those of its {schema.n_rows:,} fitted and "
            f"{schema.n_dropped:,} dropped rows."
            + (f" It needs {' and '.join(arrays)} too." if arrays else "")
        )
    basis = None if isinstance(fit, OneVsRest) else fit._estimates.basis
    result = _with_whole_separation(replace(fit, _training=Training(design, basis=basis)))
    for name, _ in FINDINGS.values():
        if name in vars(fit):
            vars(result)[name] = vars(fit)[name]
    return result


def _with_whole_separation(fit: Any) -> Any:
    """A file may hold only a separation's signs. The rows give the rest back."""
    if isinstance(fit, OneVsRest):
        parts = (_with_whole_separation(fit[label]) for label in fit.classes)
        return replace(fit, _fits=tuple(parts))
    if not isinstance(getattr(fit._estimates, "separation", None), SignsOnly):
        return fit
    estimates = restored(fit._estimates, fit._training, robust=fit._sandwich is not None)
    whole = replace(fit, _estimates=estimates)
    vars(whole).update({name: value for name, value in vars(fit).items() if name != "_estimates"})
    return whole
