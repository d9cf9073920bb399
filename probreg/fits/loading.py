"""Opens a saved fit, with or without its training rows."""

import functools
import os
from dataclasses import replace
from typing import Any

from probreg.data.design import Design
from probreg.data.options import Options
from probreg.data.schema import Schema
from probreg.errors import DataError, checks_keywords
from probreg.fits.comparison import Comparison
from probreg.fits.descent import DescentFit
from probreg.fits.firth import FirthFit
from probreg.fits.grouped import GroupedMAPFit, GroupedMLEFit
from probreg.fits.map import MAPFit
from probreg.fits.mle import MLEFit
from probreg.fits.one_vs_rest import OneVsRest
from probreg.fits.pooled import pool
from probreg.fits.posterior import PosteriorFit
from probreg.fits.training import Training
from probreg.results.record import FitRecord, OneVsRestRecord, PooledRecord
from probreg.storage import archive
from probreg.storage.aliased_rows import with_relations

_FITS = {fit.method: fit for fit in (MLEFit, FirthFit, MAPFit, PosteriorFit, DescentFit)}
_GROUPED_FITS = _FITS | {fit.method: fit for fit in (GroupedMLEFit, GroupedMAPFit)}


@checks_keywords
def load(
    path: str | os.PathLike[str],
    data: Any = None,
    *,
    y: Any = None,
    weights: Any = None,
    offset: Any = None,
    trials: Any = None,
    sets: Any = None,
    survey: Any = None,
) -> Any:
    """Read the fit or the comparison that `save(path)` wrote. No code in the file is run.

    It prints and predicts without its training rows. For `effects()`, `loo()`, `test_terms()`
    and the like, pass those rows as `data`, which is checked against the file's fingerprint.
    Pass `y`, `weights` (of either kind), `offset`, `trials`, `sets` and `survey` too if they were
    arrays. The rows also give a grouped MLE or MAP its groups' labels and effects back.
    A pooled fit takes a list of its data sets, in order, and a list for each of those arrays.
    """
    options = Options(weights=weights, offset=offset, trials=trials, sets=sets, survey=survey)
    for name, given in ({"survey": survey, "y": y} | options.by_row).items():
        if data is None and given is not None:
            raise DataError(f"{name}= belongs to the training rows. Pass data= too.")
    return _open(archive.read(path), data, y, options)


def _open_pooled(saved: PooledRecord, data: Any, y: Any, options: Options) -> Any:
    def own(name: str, given: Any, position: int) -> Any:
        if given is not None and not (_is_list(given) and len(given) == len(saved.fits)):
            raise DataError(
                f"This fit is pooled from {len(saved.fits):,} data sets. Pass {name}= as a list "
                "with an item for each, in their order."
            )
        return None if given is None else given[position]

    def opened(position: int, fit: FitRecord) -> Any:
        names = "weights", "offset", "trials", "sets"
        arrays = {name: own(name, getattr(options, name), position) for name in names}
        beside = Options(**arrays, survey=options.survey)
        rows, outcome = own("data", data, position), own("y", y, position)
        try:
            return _open(fit, rows, outcome, beside)
        except DataError as error:
            raise DataError(
                f"Data set {position + 1:,} of {len(saved.fits):,}, in the order in which they "
                f"were pooled: {error}"
            ) from error

    return pool([opened(*each) for each in enumerate(saved.fits)])


def _is_list(data: Any) -> bool:
    return isinstance(data, list | tuple)


def _open(saved: Any, data: Any, y: Any, options: Options) -> Any:
    if isinstance(saved, PooledRecord):
        return _open_pooled(saved, data, y, options)
    refusals: list[DataError] = []
    designs: dict[int, Design] = {}
    read = functools.partial(Design.from_schema, data=data, y=y, options=options)

    def design_of(schema: Schema, fit: FitRecord) -> Design | None:
        """In a comparison of fits to different data, the others stay without their rows."""
        if data is None:
            return None
        try:
            design = designs[id(schema)] = designs.get(id(schema)) or read(schema)
            _check_same(design, fit)
        except DataError as error:
            refusals.append(error)
            return None
        return design

    def opened(fit: FitRecord | PooledRecord) -> Any:
        if isinstance(fit, PooledRecord):
            if _is_list(data):
                return _open_pooled(fit, data, y, options)
            if data is not None:
                refusals.append(DataError("A pooled fit takes a list of its data sets."))
            return _open_pooled(fit, None, None, Options())
        design = design_of(fit.schema, fit)
        fit = with_relations(fit, design)
        basis = fit.estimates.parameters.basis
        if design is not None and fit.schema.groups:
            # The rows give the groups' labels back.
            fit = replace(fit, estimates=fit.estimates.with_schema(design.schema))
        kind = (_GROUPED_FITS if fit.schema.groups else _FITS)[fit.method]
        return kind(fit, None if design is None else Training(design, basis=basis))

    if isinstance(saved, dict):
        loaded: Any = Comparison({name: opened(fit) for name, fit in saved.items()})
    elif isinstance(saved, OneVsRestRecord):
        design = design_of(saved.schema, saved.fits[0])
        fits = tuple(
            with_relations(fit, design and design.against_the_rest(k))
            for k, fit in enumerate(saved.fits)
        )
        loaded = OneVsRest(saved._replace(fits=fits), None if design is None else Training(design))
    else:
        loaded = opened(saved)
    if len(refusals) == (len(saved) if isinstance(saved, dict) else 1):
        raise DataError(
            f"These are not the rows that the fit was made from. {refusals[0]} To predict new "
            "rows, leave data= out and call predict_proba(rows)."
        ) from refusals[0]
    return loaded


def _check_same(design: Design, fit: FitRecord) -> None:
    if design.fingerprint != fit.findings.get("data_fingerprint"):
        schema = fit.schema
        given = {"weights=": schema.weights or schema.sampling_weights, "offset=": schema.offset}
        given |= {"trials=": schema.trials, "sets=": schema.sets}
        arrays = [name for name, each in given.items() if each and each.column is None]
        raise DataError(
            f"Their values differ from those of its {schema.n_rows:,} fitted and "
            f"{schema.n_dropped:,} dropped rows."
            + (f" It needs {' and '.join(arrays)} too." if arrays else "")
        )
