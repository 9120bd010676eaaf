"""The parts of a repository's README.md. Names that users chose are escaped."""

from collections.abc import Iterable
from typing import Any

from huggingface_hub import CardData

from hand_bench.io.markdown import escape_text, format_table
from hand_bench.schemas import Schema

CARD_FILE = "README.md"


def build_card(blocks: Iterable[str], licence: str | None, **metadata: Any) -> bytes:
    """A card of Markdown blocks under a YAML header. A licence such as "CC BY-NC 4.0" becomes its Hub id."""
    if licence:
        metadata["license"] = "-".join(licence.lower().split())
    header = CardData(tags=["hand-bench", "hand-parsing", "semantic-segmentation"], **metadata).to_yaml()
    terms = ["## Licence", escape_text(licence)] if licence else []
    return ("\n\n".join([f"---\n{header}\n---", *filter(None, blocks), *terms]) + "\n").encode()


def format_classes(schema: Schema) -> list[str]:
    """The blocks that list a schema's classes."""
    table = format_table(["Id", "Class"], enumerate(schema.names))
    return ["## Classes", f"Schema {escape_text(schema.name)}.", table]
