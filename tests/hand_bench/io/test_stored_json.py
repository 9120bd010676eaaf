import pytest
from pydantic import BaseModel

from hand_bench import HandBenchError
from hand_bench.io.stored_json import Format


class Note(BaseModel):
    format: int
    hands: int


UPGRADES = {1: lambda old: {"count": len(old["sides"])}, 2: lambda old: {"hands": old["count"]}}
NOTE = Format(Note, "a note", version=3, upgrades=UPGRADES, max_bytes=1 << 20)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ['{"format": 1, "sides": ["l", "r"]}', '{"format": 3,\r\n"hands": 2}'])
def test_every_version_reads_as_the_current_one(tmp_path, text, encoding):
    (tmp_path / "note.json").write_text(text, encoding=encoding)
    assert NOTE.load(tmp_path / "note.json") == Note(format=3, hands=2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "cannot be read as JSON"),
        ("[1]", "is not a note"),
        ('{"format": [1]}', "is not a note"),
        ('{"format": 4}', "has format 4, but this hand-bench reads 3.*check that the file is a note"),
        ('{"format": 1}', "is not valid as a note.*sides"),
        ('{"format": 3, "hands": "many"}', "is not valid as a note: hands"),
        pytest.param(" " * (2 << 20), "is past the limit of 1 MB", id="large"),
    ],
)
def test_invalid_file_error_names_cause(tmp_path, text, message):
    (tmp_path / "note.json").write_text(text)
    with pytest.raises(HandBenchError, match=f"note.json {message}"):
        NOTE.load(tmp_path / "note.json")
