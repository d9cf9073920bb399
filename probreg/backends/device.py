"""Which device a model runs on. JAX is imported only if it is not the CPU."""

from typing import Any, NamedTuple

from probreg.backends.rows import MemoryRows, Rows
from probreg.errors import DataError, MissingExtraError


class Device(NamedTuple):
    """Names a JAX device. Unlike the device itself, it can be pickled."""

    platform: str
    id: int

    @classmethod
    def of(cls, given: Any) -> "Device | None":
        """None means NumPy on the CPU."""
        if given is None or isinstance(given, Device):
            return given
        if isinstance(given, str) and given in ("cpu", "gpu"):
            return None if given == "cpu" else cls.of(_devices("gpu")[0])
        if hasattr(given, "platform") and hasattr(given, "id"):
            return cls(given.platform, given.id)
        raise DataError(f'device must be "cpu", "gpu" or a jax.Device, not {given!r}.')

    def holding(self, rows: Rows) -> Rows:
        """A copy of rows that are in memory."""
        from probreg.backends.device_rows import DeviceRows

        assert isinstance(rows, MemoryRows)
        return DeviceRows(rows, next(d for d in _devices(self.platform) if d.id == self.id))


def _devices(platform: str) -> list[Any]:
    try:
        import jax
    except ImportError as error:
        raise MissingExtraError.about('device="gpu"', "gpu") from error
    try:
        return jax.devices(platform)
    except RuntimeError as error:
        raise DataError(
            "JAX finds no GPU. It needs an NVIDIA card with its driver, and probreg's 'gpu' "
            'extra. In a clone of probreg, run: pip install ".[gpu]". Or pass device="cpu".'
        ) from error
