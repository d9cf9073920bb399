"""A document as plain text, Markdown or HTML. Users' labels stay text in each."""

import html
import re
from collections.abc import Iterable, Sequence

from probreg.report import text
from probreg.report.document import Document

# An underscore inside a word starts no emphasis, and names are full of them.
_MARKDOWN_SIGNS = re.compile(r"[\\`*\[\]|$#]|(?<![^\W_])_|_(?![^\W_])")

STYLE = """\
.probreg { max-width: 60em; line-height: 1.4; }
.probreg dl { display: grid; grid-template-columns: fit-content(14em) 1fr; gap: 0.15em 1.2em; }
.probreg dt, .probreg dd { float: none; width: auto; margin: 0; padding: 0; }
.probreg dt { font-weight: 600; }
.probreg dt, .probreg dd, .probreg p { overflow-wrap: anywhere; }
.probreg table { border-collapse: collapse; margin: 1em 0; border-bottom: 2px solid;
  font-variant-numeric: tabular-nums; table-layout: auto; }
.probreg caption { caption-side: top; text-align: left; font-weight: 600; padding: 0.4em 0; }
.probreg thead tr { border-top: 2px solid; border-bottom: 1px solid; }
.probreg table th, .probreg table td { padding: 0.2em 0.8em; text-align: right; }
.probreg table td { white-space: nowrap; }
.probreg table tr > :first-child { text-align: left; overflow-wrap: anywhere; min-width: 8em; }
.probreg tbody th[scope=row] { font-weight: normal; }
.probreg tbody th[colspan] { padding-top: 0.7em; }
.probreg p { margin: 0.4em 0; }"""


class Summary(str):
    """Text that shows as itself at a prompt, and as HTML in a notebook."""

    _document: Document

    @classmethod
    def of(cls, document: Document) -> "Summary":
        summary = cls(as_text(document))
        summary._document = document
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return as_html(self._document)


def as_text(document: Document) -> str:
    parts = [
        text.paragraph(document.title),
        text.labelled(document.about),
        text.paragraph(document.caption)
        + "\n"
        + text.table([text.one_line(cell) for cell in document.header], document.rows),
        *map(text.paragraph, document.notes),
    ]
    return "\n\n".join(parts)


def as_markdown(document: Document) -> str:
    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(cells) + " |"

    others = len(document.header) - 1
    table = [line(map(_markdown, document.header)), line([":--", *["--:"] * others])]
    for row in document.rows:
        if isinstance(row, str):
            table.append(line([f"**{_markdown(row)}**", *[""] * others]))
        else:
            table.append(line(map(_markdown, row)))
    parts = [
        f"**{_markdown(document.title)}.** {_markdown(document.caption)}.",
        "\n".join(table),
        "\n".join(f"- **{_markdown(label)}:** {_markdown(says)}" for label, says in document.about),
        *map(_markdown, document.notes),
    ]
    return "\n\n".join(parts) + "\n"


def _markdown(label: str) -> str:
    signs_escaped = _MARKDOWN_SIGNS.sub(r"\\\g<0>", text.one_line(label).strip())
    # Not every reader knows \~, and a tilde between spaces strikes nothing out.
    return re.sub("(?<! )~|~(?! )", "&#126;", html.escape(signs_escaped, quote=False))


def escape(label: str) -> str:
    return html.escape(text.one_line(label))


def as_html(document: Document) -> str:
    """A fragment with its own style. The two classes keep a notebook's MathJax off the labels."""
    lines = [
        '<div class="probreg tex2jax_ignore mathjax_ignore">',
        f"<style>\n{STYLE}\n</style>",
        f"<h3>{escape(document.title)}</h3>",
        html_body(document),
        "</div>",
    ]
    return "\n".join(lines) + "\n"


def html_body(document: Document) -> str:
    header = "".join(f'<th scope="col">{escape(cell)}</th>' for cell in document.header)
    lines = [
        html_pairs(document.about),
        f'<div style="overflow-x: auto"><table>\n<caption>{escape(document.caption)}</caption>',
        f"<thead><tr>{header}</tr></thead>\n<tbody>",
        *(f"<tr>{_html_cells(row, len(document.header))}</tr>" for row in document.rows),
        "</tbody>\n</table></div>",
        *(f"<p>{escape(note)}</p>" for note in document.notes),
    ]
    return "\n".join(lines)


def html_pairs(pairs: Iterable[tuple[str, str]]) -> str:
    items = (f"<dt>{escape(label)}</dt><dd>{escape(says)}</dd>" for label, says in pairs)
    return "\n".join(["<dl>", *items, "</dl>"])


def _html_cells(row: Sequence[str] | str, columns: int) -> str:
    if isinstance(row, str):
        return f'<th colspan="{columns}">{escape(row)}</th>'
    numbers = "".join(f"<td>{escape(cell)}</td>" for cell in row[1:])
    return f'<th scope="row">{escape(row[0])}</th>{numbers}'
