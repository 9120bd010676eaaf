"""The cost chart as inline SVG, in which each model's marks are a link that the page's filter can hide."""

import io
from collections.abc import Sequence
from xml.etree import ElementTree

import matplotlib
from markupsafe import Markup

from leaderboard.pages.formatting import format_metric
from leaderboard.ranking.boards import Row
from leaderboard.ranking.cost_chart import CHART_STYLE, Measurement, Series, draw_cost_chart

_SVG_NAMESPACE, _XLINK_HREF = "{http://www.w3.org/2000/svg}", "{http://www.w3.org/1999/xlink}href"
_SIZES_INCHES = {"wide": (9.0, 3.4), "narrow": (3.3, 3.3)}
_METADATA_KEYS = ("Creator", "Date", "Format", "Type")


def render_chart(rows: Sequence[Row], layout: str) -> Markup:
    """Return the chart of `rows`, which all have a cost, for a board's page. `layout` is wide or narrow."""
    series = [
        Series(
            row.name,
            row.rank,
            [
                Measurement(each.entry.spent_gflops, each.score)
                for each in row.settings
                if each.entry.spent_gflops
            ],
        )
        for row in rows
    ]
    file, metric = io.BytesIO(), format_metric(rows[0].entry.result)
    # The default style comes first, so that a user's matplotlibrc does not change the site.
    with matplotlib.rc_context(dict(matplotlib.rcParamsDefault) | CHART_STYLE):
        width, height = _SIZES_INCHES[layout]
        figure = draw_cost_chart(series, (width, height))
        figure.set_layout_engine(None)  # fixed margins save a draw
        figure.subplots_adjust(0.62 / width, 0.5 / height, 1 - 0.1 / width, 1 - 0.1 / height)
        figure.axes[0].set(xlabel="GFLOPs spent on one image (log scale)", ylabel=metric)
        figure.savefig(file, format="svg", transparent=True, metadata=dict.fromkeys(_METADATA_KEYS))
    svg = ElementTree.fromstring(file.getvalue().replace(b"#000000", b"currentColor"))
    svg.attrib = {"viewBox": svg.attrib["viewBox"], "class": layout, "aria-label": f"{metric} against GFLOPs"}
    for element in list(svg.iter()):
        element.tag = element.tag.removeprefix(_SVG_NAMESPACE)
        if _XLINK_HREF in element.attrib:
            element.set("href", element.attrib.pop(_XLINK_HREF))
        if element.tag == "g" and (gid := element.attrib.pop("id", "")) == "front":
            element.set("class", "front")
        elif element.tag == "g" and gid.startswith("series-"):
            row = rows[int(gid.removeprefix("series-"))]
            element.tag = "a"
            element.attrib |= {"href": f"../entries/{row.entry.key}.html", "tabindex": "-1"}
            element.set("data-model", row.entry.key)
            ElementTree.SubElement(element, "title").text = row.name
    return Markup(ElementTree.tostring(svg, encoding="unicode"))
