"""How a fit was made, so that it can be made again on other rows."""

import copy
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar, cast

from probreg.fits.training import Training

_Method = TypeVar("_Method", bound=Callable[..., Any])


class Recipe(NamedTuple):
    """`make(training, **settings)` gives a fit."""

    make: Callable[..., Any]
    settings: Mapping[str, Any]

    def refit(self, training: Training, seed: int) -> Any:
        """Without the settings that change no prediction."""
        quiet = {"robust": False, "cluster": None, "progress": False, "seed": seed}
        return self.make(training, **{k: quiet.get(k, v) for k, v in self.settings.items()})


def repeatable(method: _Method) -> _Method:
    """Makes a method of Model leave its recipe in the fit that it returns."""
    parameters = list(inspect.signature(method).parameters.values())[1:]
    defaults = {each.name: each.default for each in parameters}

    @functools.wraps(method)
    def recording(model: Any, *args: Any, **keywords: Any) -> Any:
        fit = method(model, *args, **keywords)
        given = dict(zip(defaults, args, strict=False)) | keywords
        settings = defaults | {name: copy.copy(value) for name, value in given.items()}
        make = functools.partial(_call, type(model), method.__name__)
        return replace(fit, _recipe=Recipe(make, settings))

    return cast(_Method, recording)


def _call(kind: Any, method: str, training: Training, **settings: Any) -> Any:
    model = kind.__new__(kind)
    model._training = training
    return getattr(model, method)(**settings)
