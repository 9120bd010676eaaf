import csv
import io

from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from hand_bench.io import markdown
from hand_bench.io.spreadsheet import format_csv

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
TYPED = st.text("ab1.) \n\\`*_[]()<>|~$#@:&;!=+-", min_size=1).filter(str.strip)


def render_markdown(source):
    """The text of each paragraph or cell, which must hold no markup."""
    inlines = [token.children for token in PARSER.parse(source) if token.type == "inline"]
    assert all(child.type == "text" for children in inlines for child in children)
    return ["".join(child.content for child in children) for children in inlines]


@given(TYPED)
@example("- a")
@example("---")
@example("2024. a")
@example("[a](b) <i>&amp; |")
def test_markdown_escapes_any_name(name):
    plain = " ".join(name.split())
    assert render_markdown(markdown.format_table([name, "b"], [["a", name]])) == [plain, "b", "a", plain]
    if plain not in "+-":  # alone, these mark an empty cell
        assert render_markdown(markdown.escape_text(name)) == [plain]
        assert PARSER.parse(markdown.escape_text(name))[0].type == "paragraph_open"


def test_csv_escapes_formulas():
    rows = csv.reader(io.StringIO(format_csv(["=name"], [["@a", "a;=b", "a-b", -0.12345678, None]])))
    assert list(rows) == [["'=name"], ["'@a", "a;'=b", "a-b", "-0.123457", ""]]
