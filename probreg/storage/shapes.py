"""Checks a loaded fit's arrays: ones of the wrong shape could broadcast into wrong numbers."""

from typing import Any

from probreg.results.record import FitRecord


def check_shape(name: str, array: Any, *shape: int | None) -> None:
    """None stands for any length."""
    if array is None:
        return
    sizes = zip(array.shape, shape, strict=False)
    if len(array.shape) != len(shape) or any(want not in (None, size) for size, want in sizes):
        raise ValueError(f"{name} has the shape {array.shape} in place of {shape}")


def checked(record: FitRecord) -> FitRecord:
    schema, estimates = record.schema, record.estimates
    basis, size = estimates.parameters.basis, schema.size
    terms, slopes = len(schema.terms), len(schema.terms) - schema.encoder.intercept
    check_shape("centre", basis.centre, slopes)
    check_shape("scale", basis.scale, slopes)
    check_shape("rotation", basis.rotation, terms, terms)
    check_shape("null", basis.null, None, terms)
    check_shape("theta", estimates.uncertainty.vectors, None, size)
    check_shape("covariance", getattr(estimates.uncertainty, "covariance", None), size, size)
    if (separation := estimates.separation) is not None:
        check_shape("directions", separation.directions, None, size)
        count = len(separation.directions)
        check_shape("rising", getattr(separation, "rising", None), None, count)
        if cone := getattr(separation, "cone", None):
            check_shape("constraints", cone.constraints, None, count)
            check_shape("interior", cone.interior, count)
    if record.prior and (learned := record.prior.learned):
        check_shape("rows", learned.rows, record.prior.root.shape[0])
        check_shape("draws", learned.draws, *(record.run.theta.shape[:2] if record.run else ()))
    for key, limits in record.profiles.items():
        if key.startswith("scales at"):
            check_shape(key, limits, 2, estimates.groups.scales.size if estimates.groups else 0)
    return record
