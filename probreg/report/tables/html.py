"""A document as HTML. Users' labels stay text."""

import html
from collections.abc import Iterable

from probreg.report.tables.document import Document, Indented, Row, Table
from probreg.report.text import one_line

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
.probreg table th.name, .probreg tbody th { text-align: left; overflow-wrap: anywhere;
  min-width: 8em; }
.probreg tbody th[scope=row] { font-weight: normal; }
.probreg tbody th.level { padding-left: 2em; }
.probreg tbody th[colspan] { padding-top: 0.7em; }
.probreg table:has(th:nth-child(7)) { font-size: 0.8em; }
.probreg table:has(th:nth-child(7)) :is(th, td):not(.level) { padding-inline: 0.5em; }
.probreg p { margin: 0.4em 0; }"""


def escape(label: str) -> str:
    return html.escape(one_line(label))


def as_html(document: Document) -> str:
    """A fragment with its own style. The two classes keep a notebook's MathJax off the labels."""
    title = f"<h3>{escape(document.title)}</h3>\n" if document.title else ""
    return (
        '<div class="probreg tex2jax_ignore mathjax_ignore">\n'
        f"<style>\n{STYLE}\n</style>\n{title}{body(document)}\n</div>\n"
    )


def body(document: Document) -> str:
    parts = (f"<p>{escape(p)}</p>" if isinstance(p, str) else _table(p) for p in document.parts)
    return "\n".join([pairs(document.about), *parts] if document.about else parts)


def pairs(labelled: Iterable[tuple[str, str]]) -> str:
    items = (f"<dt>{escape(label)}</dt><dd>{escape(says)}</dd>" for label, says in labelled)
    return "\n".join(["<dl>", *items, "</dl>"])


def _table(table: Table) -> str:
    tags = ['<th scope="col" class="name">', '<th scope="col">']
    header = (f"{tags[j >= table.left]}{escape(cell)}</th>" for j, cell in enumerate(table.header))
    caption = f"<caption>{escape(table.caption)}</caption>" if table.caption else ""
    lines = [
        f'<div style="overflow-x: auto"><table>\n{caption}',
        f"<thead><tr>{''.join(header)}</tr></thead>\n<tbody>",
        *(f"<tr>{_cells(row, table)}</tr>" for row in table.rows),
        "</tbody>\n</table></div>",
    ]
    return "\n".join(lines)


def _cells(row: Row, table: Table) -> str:
    if isinstance(row, str):
        return f'<th colspan="{len(table.header)}">{escape(row)}</th>'
    indent = ' class="level"' * isinstance(row[0], Indented)
    labels = "".join(f'<th scope="row"{indent}>{escape(cell)}</th>' for cell in row[: table.left])
    return labels + "".join(f"<td>{escape(cell)}</td>" for cell in row[table.left :])
