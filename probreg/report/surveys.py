"""A survey's design in words: its columns' names and its counts, and never a label."""

from probreg.data.schema import SurveyPlan
from probreg.report.models import count, source
from probreg.results.record import SurveySize

_SINGLE_PSU = {
    "adjust": "measured from the grand mean",
    "average": "given the others' mean variance",
    "certainty": "given no variance",
}


def design_columns(plan: SurveyPlan) -> str:
    roles = {"strata": plan.strata, "PSUs": plan.psu, "population sizes": plan.fpc}
    parts = [f"{role} from {source(given)}" for role, given in roles.items() if given]
    if plan.scale:
        least, most = min(plan.scale), max(plan.scale)
        scale = f"scale {least:.4g}" if least == most else f"scales {least:.4g} to {most:.4g}"
        parts.append(f"{len(plan.scale):,} replicate weights, with {scale}")
    elif not plan.psu:
        parts.append("each row is a PSU")
    if plan.domain:
        parts.append(f"domain from {source(plan.domain)}")
    return "; ".join(parts)


def design_errors(plan: SurveyPlan, size: SurveySize) -> str:
    """Follows "standard errors that are"."""
    how = f"from {len(plan.scale):,} replicate weights"
    if not plan.scale:
        strata = f" in {size.strata:,} strata" * (size.strata > 1)
        how = f"by linearisation over {count(size.psus, 'PSU')}{strata}"
        how += ", with a finite-population correction" * bool(plan.fpc)
    if size.single:
        strata = "1 stratum" if size.single == 1 else f"{size.single:,} strata"
        how += f", {strata} of one PSU being {_SINGLE_PSU[plan.single_psu]}"
    whole = f", for a domain in a sample of {count(size.rows, 'row')}" * bool(plan.domain)
    return f"design-based, {how}{whole} (t on {size.df:,g} df)"
