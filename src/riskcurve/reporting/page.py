"""Sections as one HTML page, with nothing to fetch and no script."""

from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from riskcurve.core.display import Block, visible
from riskcurve.core.result import as_html
from riskcurve.reporting.figures import saved
from riskcurve.reporting.section import Chart, Section

_FIGURE = Markup('<figure id="figure-{}">{}<figcaption>{}</figcaption></figure>')


def page(sections: Sequence[Section]) -> str:
    """The whole report."""
    loader = PackageLoader("riskcurve.reporting", ".")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    return templates.get_template("report.html").render(sections=sections, draw=_draw)


def _draw(part: Block | Chart) -> Markup:
    """`as_html` and matplotlib have each escaped the text that they were given."""
    if not isinstance(part, Chart):
        return Markup(as_html(part))
    svg = saved(part.figure, "svg").decode()
    return _FIGURE.format(part.name, Markup(svg[svg.index("<svg") :]), visible(part.caption))
