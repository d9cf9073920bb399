"""Coefficients by name: "age", or where several outcomes have one, with its outcome."""

from collections import defaultdict
from typing import Any

from probreg.data.frames.column import spelling
from probreg.errors import DataError, listing, unknown_name
from probreg.predictors.parameters import Parameters


class Names:
    """`in_text` has the positions that a spelling could mean: "age", or "high:age"."""

    def __init__(self, parameters: Parameters) -> None:
        terms = parameters.schema.terms
        self.pairs = [
            (outcome, terms[column])
            for outcome, column in zip(parameters.outcomes, parameters.columns, strict=True)
        ]
        self.in_text: dict[str, list[int]] = defaultdict(list)
        self._of_pair: dict[tuple[Any, str], int] = {}
        for position, (outcome, term) in enumerate(self.pairs):
            self.in_text[term].append(position)
            for label in {spelling(outcome), str(outcome)}:
                self.in_text[f"{label}:{term}"].append(position)
                self._of_pair[label, term] = position
        self._of_pair |= {pair: position for position, pair in enumerate(self.pairs)}

    def position(self, key: Any, in_text: bool = False) -> int:
        """Of a spelling, or of (outcome, term). A message lists names as the user writes them."""
        found: list[int] = []
        if isinstance(key, str):
            found = self.in_text.get(key, [])
        elif isinstance(key, tuple) and len(key) == 2 and isinstance(key[1], str):
            for outcome in (key[0], spelling(key[0])):
                if not isinstance(outcome, list) and (outcome, key[1]) in self._of_pair:
                    return self._of_pair[outcome, key[1]]
        if len(found) == 1:
            return found[0]
        if found:
            choices = listing((self.name(position, in_text) for position in found), 30)
            raise DataError(f"{key!r} is ambiguous. Say which outcome's you mean: {choices}.")
        valid = [self.name(position, in_text) for position in range(len(self.pairs))]
        raise DataError(unknown_name("coefficient", key, valid))

    def name(self, position: int, in_text: bool = True) -> Any:
        outcome, term = self.pairs[position]
        if len(self.in_text[term]) == 1:
            return term
        return f"{spelling(outcome)}:{term}" if in_text else (outcome, term)
