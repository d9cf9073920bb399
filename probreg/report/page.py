"""The report: one HTML file that loads nothing from elsewhere."""

import base64
import io
from collections.abc import Mapping

from probreg.report import formats, wording
from probreg.report.document import Document
from probreg.report.forest import forest
from probreg.report.formats import escape
from probreg.report.style import DOTS_PER_INCH, save_figure
from probreg.report.summary import column_titles
from probreg.report.terms import ratio_rows
from probreg.results.description import View

_PAGE_STYLE = """\
body { font: 16px system-ui, sans-serif; color: #1a1a1a; background: #fff; margin: 2em auto;
  padding: 0 1em; }
h1 { font-size: 1.6em; overflow-wrap: anywhere; }
h2 { font-size: 1.2em; margin-top: 2em; padding-bottom: 0.2em; border-bottom: 1px solid #ccc; }
img { max-width: 100%; height: auto; }"""


def page(document: Document, views: Mapping[str, View]) -> str:
    sections = {
        "Results": formats.html_body(document),
        "Forest plot": _forest_image(views),
        "Diagnostics": _diagnostics(views),
        "Methods": f"<p>{escape(wording.methods_paragraph(list(views.values())))}</p>",
    }
    lines = [
        "<!DOCTYPE html>",
        '<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(document.title)}</title>",
        f"<style>\n{_PAGE_STYLE}\n{formats.STYLE}\n</style>\n</head>",
        f'<body class="probreg">\n<h1>{escape(document.title)}</h1>',
        *(f"<h2>{heading}</h2>\n{body}" for heading, body in sections.items() if body),
        "</body>\n</html>",
    ]
    return "\n".join(lines) + "\n"


def _forest_image(views: Mapping[str, View]) -> str:
    if not ratio_rows(view.schema for view in views.values()):
        return ""
    figure, image = forest(views), io.BytesIO()
    save_figure(figure, image, "png")
    width = round(figure.get_figwidth() * DOTS_PER_INCH * 0.6)
    data = base64.b64encode(image.getvalue()).decode()
    alt = "A forest plot of the odds ratios in the table above"
    return f'<img alt="{alt}" width="{width}" src="data:image/png;base64,{data}">'


def _diagnostics(views: Mapping[str, View]) -> str:
    """The AIC and BIC are left out where there are several fits, whose rows may differ."""
    pairs = []
    for name, title in column_titles(views).items():
        description = views[name].description
        facts = [
            f"{label}: {value}."
            for label, value in description.facts
            if len(views) == 1 or label not in ("AIC", "BIC")
        ]
        pairs.append((title, " ".join([*facts, *(description.notes or ["No warnings."])])))
    return formats.html_pairs(pairs)
