"""What a pooled fit says about itself, from what each data set's fit says."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from probreg.array_types import Array
from probreg.errors import listing
from probreg.report.group_notes import group_notes
from probreg.results.description import Check, Description, Note


def unlike_note(sources: Sequence[str], names: Iterable[str]) -> Note:
    return Note(
        f"Each data set gave {listing(sources, show=str)} its own knots, centre or scale, so "
        f"what differs in meaning cannot be pooled: {listing(dict.fromkeys(names), 6)}.",
        "Effects, risks, contrasts and predictions can. To pool everything, write the knots "
        "and bounds, or the centre, as numbers in the formula.",
    )


def describe(fits: Sequence[Any], missing_information: Array | None) -> Description:
    """Posteriors have no `missing_information`."""
    own, count = [fit._describe() for fit in fits], len(fits)
    first, facts = own[0], {"Imputed data sets": f"{count:,}"}
    notes = [[*each.notes, *_other_notes(fit)] for fit, each in zip(fits, own, strict=True)]
    if missing_information is None:
        r_hats, sizes = zip(*(fit._mixing for fit in fits), strict=True)
        interval, how = first.interval, first.how
        how += f" That was done for each of {count:,} imputed data sets, and the draws stacked."
        facts["Largest R-hat in any"] = f"{max(r_hats):.3f}"
        facts["Fewest effective draws in any"] = f"{min(sizes):,.0f}"
    else:
        is_firth = fits[0].method == "firth"
        interval = "Wald" if is_firth else first.interval
        how = "Firth's bias-reduced estimates have Wald intervals." if is_firth else first.how
        how = _before_pooling(how)
        how += (
            f" The fits to {count:,} imputed data sets were pooled by Rubin's rules, with Barnard "
            "and Rubin's degrees of freedom."
        )
        if errors := dict(first.facts).get("Standard errors"):
            facts["Standard errors"] = _before_pooling(errors)
        if np.isfinite(missing_information).any():
            facts["Largest share of information missing"] = f"{np.nanmax(missing_information):.2f}"
    return replace(
        first,
        title=f"{first.title}, pooled",
        interval=interval,
        how=how,
        facts=tuple(facts.items()),
        notes=tuple(_by_data_set(notes)),
        is_pooled=True,
    )


def _before_pooling(errors: str) -> str:
    """The df of a design or of clusters are not those of the pooled intervals."""
    return re.sub(r"\bt on (\S+) df\)", r"\1 df before pooling)", errors)


def _other_notes(fit: Any) -> list[Note]:
    on_groups = group_notes(fit._record) if fit._schema.groups else []
    return [*fit._prior_alone(), *fit._overdispersed(), *on_groups]


def _by_data_set(notes: Sequence[Sequence[Note]]) -> Iterator[Note]:
    """Notes that differ only in their figures are given once, in the first data set's words."""
    found: dict[str, dict[int, Note]] = {}
    for number, own in enumerate(notes, start=1):
        for note in own:
            found.setdefault("".join(filter(str.isalpha, note)), {})[number] = note
    for where in found.values():
        yield _placed(where, len(notes))


def _placed(found: dict[int, Note], count: int) -> Note:
    number, note = next(iter(found.items()))
    where = f"data set{'s' * (len(found) > 1)} {listing(found, 6)}"
    where = "every data set" if len(found) == count else where
    return note.after(f"In {where}{f', as in number {number}' * (len(set(found.values())) > 1)}: ")


def merged_checks(fits: Sequence[Any]) -> Iterator[Check]:
    """Each check is made within each data set, and has the worst verdict of any."""
    found: dict[str, dict[str, dict[int, Note]]] = {}
    for number, fit in enumerate(fits, start=1):
        for check, verdict, finding in fit.diagnose().checks:
            own = found.setdefault(check, {}).setdefault(verdict, {})
            own[number] = Note(f"{own.get(number, '')} {finding}".strip())
    for check, by_verdict in found.items():
        verdict = min(by_verdict, key=("Warning", "Not checked", "Passed").index)
        yield Check(check, verdict, _placed(by_verdict[verdict], len(fits)))


def same_data(fits: Sequence[Any]) -> Check | None:
    """Copies of one data set seem to lack no information, so they would pass for enough."""
    if len({fit._fingerprints()[1] for fit in fits}) > 1:
        return None
    return Check(
        "Imputations",
        "Warning",
        "The model's variables are the same in every data set, so the intervals allow for no "
        "imputation. If any was imputed, draw each data set's values with its own seed.",
    )


def enough_imputations(count: int, missing_information: Array) -> Check:
    """One for each percent missing: White, Royston and Wood (2011, Stat. Med. 30:377)."""
    largest = np.fmax.reduce([0, *missing_information])
    figures = f"There are {count:,}, and up to {largest:.0%} of the information is missing."
    if count >= (needed := round(100 * largest)):
        return Check("Imputations", "Passed", figures)
    advice = f"Other imputations would give visibly different limits: make at least {needed}."
    return Check("Imputations", "Warning", f"{figures} {advice}")
