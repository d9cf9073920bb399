"""Checks a loaded fit's arrays: ones of the wrong shape could broadcast into wrong numbers."""

from typing import Any

from probreg.results.estimates import Draws, Estimates


def check_shape(name: str, array: Any, *shape: int | None) -> None:
    """None stands for any length."""
    if array is not None and (
        len(array.shape) != len(shape)
        or any(
            wanted not in (None, found) for found, wanted in zip(array.shape, shape, strict=True)
        )
    ):
        raise ValueError(f"{name} has the shape {array.shape} in place of {shape}")


def checked(estimates: Estimates) -> Estimates:
    schema, basis = estimates.schema, estimates.basis
    terms, slopes = len(schema.terms), len(schema.terms) - schema.encoder.intercept
    check_shape("centre", basis.centre, slopes)
    check_shape("scale", basis.scale, slopes)
    check_shape("mix", basis.rotation, terms, terms)
    check_shape("null", basis.null, None, terms)
    if isinstance(estimates, Draws):
        check_shape("theta", estimates.theta, None, *schema.shape)
        return estimates
    check_shape("theta", estimates.theta, *schema.shape)
    check_shape("covariance", estimates.covariance, schema.size, schema.size)
    if (separation := estimates.separation) is not None:
        check_shape("directions", separation.directions, None, *schema.shape)
        count = len(separation.directions)
        check_shape("rising", getattr(separation, "rising", None), None, count)
        if cone := getattr(separation, "cone", None):
            check_shape("constraints", cone.constraints, None, count)
            check_shape("interior", cone.interior, count)
    return estimates
