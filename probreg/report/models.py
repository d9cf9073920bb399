"""All the words that depend on the kind of model. A new kind is one more function here."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

from probreg.data.formula.encoder import INTERCEPT
from probreg.data.groups import GroupFactor
from probreg.data.schema import Argument, Schema
from probreg.errors import listing
from probreg.predictors.parameters import HIGHER, cut_names


class ModelWords(NamedTuple):
    """`name` goes before "regression" in a title, and `methods` after "We fitted".

    `headings` says, for each outcome in the tables, what its odds ratios compare. Ratios of two
    fits share a row only under the same heading. `about` is labelled lines for a summary, and
    `meaning` says what an odds ratio is. In the methods, `sample` replaces the number of
    observations, and `remarks` come last. In a plot's title, `odds_of` replaces the heading.
    `separated` is what separation tells apart in each `unit`, if that is not named classes.
    """

    name: str
    headings: Mapping[Any, str]
    about: Mapping[str, str]
    methods: str
    meaning: str = ""
    sample: str = ""
    remarks: str = ""
    odds_of: str = ""
    separated: str = ""
    unit: str = "row"


def model_words(schema: Schema) -> ModelWords:
    words = _trials(schema) if _has_trials(schema) else _BY_FAMILY[schema.family](schema)
    return _multilevel(schema, words) if schema.groups else words


def plot_title(schema: Schema, heading: str) -> str:
    return f"{schema.outcome_name}: {model_words(schema).odds_of or heading}"


def outcome_words(schema: Schema, label: Any) -> str:
    """What a probability is of. With trials, "deaths = 1" would read as a count of one."""
    if _has_trials(schema):
        return f"{'an' if label == 1 else 'no'} event in a trial ({schema.outcome_name})"
    return f"{schema.outcome_name} = {label}"


def class_names(schema: Schema) -> dict[Any, str]:
    """For print, where a label is not the user's own."""
    return {0: "no event", 1: "event"} if _has_trials(schema) else {}


def event_name(schema: Schema, label: Any) -> Any:
    """What follows the word "event"."""
    if _has_trials(schema):
        return f"a trial {'' if label == 1 else 'not '}counted in {schema.outcome_name}"
    return label


def _has_trials(schema: Schema) -> bool:
    """One-vs-rest renames the classes, which are then no longer events and non-events."""
    return bool(schema.trials) and {*schema.classes} == {0, 1}


def _logistic(schema: Schema) -> ModelWords:
    (reference, event), name = schema.classes, schema.outcome_name
    outcome = f"{name}: {_counted(schema, event, 'the event, ')} {_against_the_reference(schema)}"
    methods = f"a logistic regression of {name} ({event} against {reference})"
    return ModelWords("logistic", {event: f"{event} vs {reference}"}, {"Outcome": outcome}, methods)


def _softmax(schema: Schema) -> ModelWords:
    (reference, *others), name = schema.classes, schema.outcome_name
    counts = listing(others, show=lambda label: _counted(schema, label))
    return ModelWords(
        "softmax",
        {label: f"{label} vs {reference}" for label in others},
        {"Outcome": f"{name}: {counts}, each {_against_the_reference(schema)}"},
        f"a multinomial logistic (softmax) regression of {name} ({len(schema.classes)} classes, "
        f"with {reference} as the reference)",
    )


def _trials(schema: Schema) -> ModelWords:
    assert schema.trials is not None
    plain, column = _logistic(schema), schema.trials.column
    name = schema.outcome_name + f" out of {column}" * (column is not None)
    events = schema.class_weights[schema.classes.index(1)]
    counts = f"{count(round(events), 'event')} of {count(schema.nobs, 'trial')}"
    if schema.sampling_weights:
        counts = f"events in {events / sum(schema.class_weights):.1%} of trials"
    modelled = "an event" if schema.classes[1] == 1 else "no event"
    return ModelWords(
        "binomial logistic",
        plain.headings,
        {"Outcome": f"{name}: {counts}, in {count(schema.n_rows, 'row')}"},
        f"a binomial logistic regression of {name} ({counts})",
        meaning=f"An odds ratio multiplies the odds of {modelled} in any one trial.",
        sample=count(schema.n_rows, "row"),
        odds_of=f"{modelled} in a trial",
        separated="events from non-events",
    )


def _ordinal(schema: Schema) -> ModelWords:
    classes, name = schema.classes, schema.outcome_name
    shared = "higher vs lower, at every cut" if classes[2:] else f"{classes[1]} vs {classes[0]}"
    headings = {HIGHER: shared}
    for cut, (low, high) in zip(cut_names(schema), itertools.pairwise(classes), strict=True):
        above, below = " or higher" * (high != classes[-1]), " or lower" * (low != classes[0])
        headings[cut] = f"{high}{above} vs {low}{below}"
    counts = [_counted(schema, label) for label in classes]
    order = " < ".join(counts if len(counts) <= 12 else [*counts[:6], "...", *counts[-3:]])
    empty, free = listing(schema.empty_classes, show=str), listing(schema.each_cut, 30, str)
    return ModelWords(
        "ordinal logistic",
        headings,
        {"Outcome": f"{name}: {order}" + f". Left out, with no rows: {empty}" * bool(empty)},
        f"a {'partial ' * bool(free)}proportional-odds (cumulative logit) regression of {name} "
        f"({len(classes)} ordered categories, from {classes[0]} to {classes[-1]})",
        meaning=f"An odds ratio above 1 means higher {name}: it multiplies the odds of being above "
        "a cut between categories.",
        remarks=f" The effects of {free} were free to differ at each cut." * bool(free)
        + f" Categories with no observations ({empty}) were left out." * bool(empty),
        separated="higher outcomes from lower ones",
    )


def _conditional(schema: Schema) -> ModelWords:
    assert schema.sets is not None
    plain, (reference, event), name = _logistic(schema), schema.classes, schema.outcome_name
    dropped, why = schema.n_sets_dropped, f"because {name} does not vary within them"
    sets = f"{schema.n_sets:,} used, from {source(schema.sets)}; "
    sets += f"{dropped:,} dropped {why}" if dropped else "none dropped"
    counted = f" ({count(schema.nobs, 'observation')}, with their counts)" * bool(schema.weights)
    return ModelWords(
        "conditional logistic",
        plain.headings,
        {**plain.about, "Sets": sets},
        f"an exact conditional logistic regression of {name} ({event} against {reference})",
        meaning="An odds ratio compares rows of the same set, so it is adjusted for all that they "
        "share.",
        sample=f"{count(schema.n_rows, 'row')} in {count(schema.n_sets, 'set')}{counted}",
        remarks=f" Other sets ({dropped:,}) were left out {why}." * bool(dropped),
        separated=f"the rows with {name} = {event} from the others",
        unit="set",
    )


def _multilevel(schema: Schema, plain: ModelWords) -> ModelWords:
    factors = [each.factor for each in schema.groups]
    sizes = "; ".join(f"{factor.n_levels:,} by {factor.name}" for factor in factors)
    meaning = "Odds ratios are within a group, while effects() averages over groups"
    effects = "; ".join(
        f"{factor.name} ({count(factor.n_levels, 'group')}), for {_varying(factor)}"
        for factor in factors
    )
    return plain._replace(
        name=f"multilevel {plain.name}",
        methods=f"a multilevel {plain.methods.split(' ', 1)[1]}",
        about={**plain.about, "Groups": f"{sizes}. {meaning}."},
        remarks=f"{plain.remarks} The model had Normal random effects by {effects}. Odds ratios "
        "are conditional on these effects.",
    )


def _varying(factor: GroupFactor) -> str:
    names = ["the intercept" if term == INTERCEPT else term for term in factor.terms]
    blocks = (
        " and ".join(names[term] for term in block) + " (correlated)" * (len(block) > 1)
        for block in factor.correlated
    )
    return " and, independently, ".join(blocks)


def _counted(schema: Schema, label: Any, role: str = "") -> str:
    weight = schema.class_weights[schema.classes.index(label)]
    share = f"{weight / sum(schema.class_weights):.1%}"
    return f"{label} ({role}{share if schema.sampling_weights else f'n={weight:,.0f}'})"


def _against_the_reference(schema: Schema) -> str:
    return f"against {_counted(schema, schema.classes[0], 'the reference, ')}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def source(argument: Argument) -> str:
    return "an array" if argument.column is None else f"the column {argument.column}"


_BY_FAMILY = {
    "bernoulli": _logistic,
    "categorical": _softmax,
    "cumulative": _ordinal,
    "conditional": _conditional,
}
