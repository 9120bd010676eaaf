"""The classes that a dataset directory declares: schema.json, or another tool's list of class names."""

import csv
from collections.abc import Sequence

from hand_bench.data.labelme.labels import LabelMatcher
from hand_bench.data.readers.files import SourceFile
from hand_bench.data.readers.validation_errors import DatasetValidationError, ValidationIssue
from hand_bench.errors import HandBenchError
from hand_bench.io import stored_json
from hand_bench.schemas import SCHEMA_FILE, SCHEMAS, Schema, get_schema, split_label_words

CLASS_FILES = (SCHEMA_FILE, "_classes.csv", "classes.txt", "class_names.txt", "labelmap.txt")


def read_declared_schema(files: Sequence[SourceFile], names: Sequence[str]) -> Schema | None:
    """Return the schema on which the files with these lower-case `names` agree, if there are any."""
    found = {_read_class_file(file): file for file in files if file.relative.name.lower() in names}
    if len(found) > 1:
        first, second, *_ = found.values()
        raise HandBenchError(f"{first} and {second} name different classes. Give one dataset's directory.")
    return next(iter(found), None)


def derive_schema(names: Sequence[str]) -> Schema:
    """Return the built-in schema that has exactly these classes in any order and spelling, or a new one."""
    words = set(map(split_label_words, names))
    for schema in SCHEMAS.values():
        if words == set(map(split_label_words, schema.names)):
            return schema
    return Schema("classes", sorted(names, key=lambda name: split_label_words(name) != ("background",)))


def match_labels(labels: Sequence[str], matcher: LabelMatcher, source: object) -> list[int]:
    """Return the class id of each label. Raise, naming `source`, for those that the schema lacks."""
    if issues := [
        ValidationIssue(cause, str(source)) for label in labels if (cause := matcher.validate(label))
    ]:
        raise DatasetValidationError(issues)
    return [assignment.id for assignment in map(matcher.match, labels) if assignment]


def _read_class_file(file: SourceFile) -> Schema:
    try:
        if file.suffix == ".json":
            return get_schema({"name": "schema", **stored_json.parse_json(file.read(), file)})
        lines = [line.strip() for line in file.read_text().splitlines()]
        lines = [line for line in lines if line and not line.startswith("#")]
        if file.suffix == ".csv":  # Roboflow: a header, then `id, name`
            rows = csv.reader(lines[1:], skipinitialspace=True)
            names = {int(class_id): name.strip() for class_id, name in rows}
            return Schema("classes", [names[class_id] for class_id in range(len(names))])
        if all(":" in line for line in lines):  # CVAT: `name:r,g,b:parts:actions`
            fields = [line.split(":") for line in lines]
            colours = [tuple(map(int, field[1].split(","))) for field in fields]
            return Schema("classes", [field[0] for field in fields], colours)  # type: ignore[arg-type]
        return Schema("classes", lines)
    except (HandBenchError, TypeError, ValueError, KeyError, csv.Error) as error:
        expected = '{"names": [...]}' if file.suffix == ".json" else "one class a line, by id from 0"
        raise HandBenchError(f"{file} is not a schema such as {expected}: {error}") from error
