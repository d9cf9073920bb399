"""The report: one HTML file that loads nothing from elsewhere."""

import base64
import io
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from probreg.report import wording
from probreg.report.plots.forest import forest
from probreg.report.plots.style import save_figure
from probreg.report.tables import html
from probreg.report.tables.document import Document
from probreg.report.tables.html import escape
from probreg.report.tables.summary import column_titles
from probreg.results.description import Check, FitSummary
from probreg.results.terms import ratio_terms

_FOREST = "A forest plot of the odds ratios in the table above"
_PAGE_STYLE = """\
body { font: 16px system-ui, sans-serif; color: #1a1a1a; background: #fff; margin: 2em auto;
  padding: 0 1em; }
h1 { font-size: 1.6em; overflow-wrap: anywhere; }
h2 { font-size: 1.2em; margin-top: 2em; padding-bottom: 0.2em; border-bottom: 1px solid #ccc; }
img { max-width: 100%; height: auto; }"""


def page(
    document: Document,
    summaries: Mapping[str, FitSummary],
    checks: Mapping[str, Sequence[Check]],
    plots: Mapping[str, Figure],
    of_groups: Mapping[str, Figure],
    opening: Document | None,
) -> str:
    """`checks` are each fit's. `plots` show how well the last fit predicts its rows.

    `of_groups` has a plot of the group effects under the name of their fit, if it was asked for.
    """
    titles = column_titles(summaries)
    *_, last = summaries
    plotted = titles[last] + ", averaged over groups" * bool(summaries[last].groups)
    has_ratios = ratio_terms(summary.schema for summary in summaries.values())
    sections = {
        escape(opening.title if opening else ""): html.body(opening) if opening else "",
        "Results": html.body(document),
        "Forest plot": _image(forest(summaries), _FOREST, scale=115) if has_ratios else "",
        "Group effects": "".join(
            _image(figure, "Each group's effect", scale=100) + f"<p>{escape(titles[name])}.</p>"
            for name, figure in of_groups.items()
        ),
        "Diagnostics": _diagnostics(summaries, checks) + _check_images(plotted, plots),
        "Methods": f"<p>{escape(wording.methods_paragraph(list(summaries.values())))}</p>",
    }
    lines = [
        "<!DOCTYPE html>",
        '<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(document.title)}</title>",
        f"<style>\n{_PAGE_STYLE}\n{html.STYLE}\n</style>\n</head>",
        f'<body class="probreg">\n<h1>{escape(document.title)}</h1>',
        *(f"<h2>{heading}</h2>\n{body}" for heading, body in sections.items() if body),
        "</body>\n</html>",
    ]
    return "\n".join(lines) + "\n"


def _check_images(plotted: str, plots: Mapping[str, Figure]) -> str:
    if not plots:
        return ""
    caution = f"{plotted}: predictions for the fitted rows. Expect worse on new ones."
    images = (_image(figure, name, scale=90) for name, figure in plots.items())
    return "\n".join(["", *images, f"<p>{escape(caution)}</p>"])


def _image(figure: Figure, alt: str, scale: int) -> str:
    """Shown at `scale` pixels to the inch."""
    image, width = io.BytesIO(), round(figure.get_figwidth() * scale)
    save_figure(figure, image, "png")
    data = base64.b64encode(image.getvalue()).decode()
    return f'<img alt="{alt}" width="{width}" src="data:image/png;base64,{data}">'


def _diagnostics(summaries: Mapping[str, FitSummary], checks: Mapping[str, Sequence[Check]]) -> str:
    """The AIC and BIC are left out where there are several fits, whose rows may differ."""
    parts = []
    for name, title in column_titles(summaries).items():
        facts = " ".join(
            f"{label}: {value}."
            for label, value in summaries[name].description.facts
            if len(summaries) == 1 or label not in ("AIC", "BIC")
        )
        listed = map(Check.in_words, checks[name])
        parts += [f"<h3>{escape(title)}</h3>", f"<p>{escape(facts)}</p>", html.pairs(listed)]
    return "\n".join(parts)
