"""Results as a table with one row per hand and frame."""

import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hand_bench.errors import HandBenchError
from hand_bench.inference.anatomy import JOINT_NAMES
from hand_bench.inference.results import Hand, Result
from hand_bench.io.spreadsheet import format_csv
from hand_bench.runtime.dependencies import require_modules
from hand_bench.schemas import FINGERS

if TYPE_CHECKING:
    import pandas

_BOX_COLUMNS = [f"box_{edge}" for edge in ("left", "top", "right", "bottom")]
_JOINT_COLUMNS = [f"{joint}_{axis}" for joint in JOINT_NAMES for axis in "xyz"]
_VISIBILITY_COLUMNS = [f"{joint}_visibility" for joint in JOINT_NAMES]
_DTYPES = {
    "frame_index": "int64",
    "seconds": "float64",
    "hand_id": "Int64",
    "side": "str",
    "score": "float64",
    **dict.fromkeys(_BOX_COLUMNS, "int64"),
    "facing": "Int64",
    **{f"{finger}_raised": "boolean" for finger in FINGERS},
    **{f"{finger}_flexion": "float64" for finger in FINGERS},
    **dict.fromkeys(_JOINT_COLUMNS + _VISIBILITY_COLUMNS, "float64"),
}
_BATCH_ROW_COUNT = 4096


def to_pandas(results: Result | Iterable[Result]) -> "pandas.DataFrame":
    """Return one row per hand and frame. A frame without hands has no row.

    The columns are `frame_index`, `seconds`, `hand_id`, `side`, `score`, `box_left` to `box_bottom` and
    `facing`; each finger's state, such as `index_raised` and `index_flexion`; and each joint, such as
    `index_tip_x`, `_y`, `_z` and `_visibility`. What a model does not predict is missing.

    Args:
        results: What a `HandParser` or its `track` returned. An iterator is read one frame at a time.

    Example:
        table = zoo.to_pandas(zoo.HandParser().track("clip.mp4"))
    """
    require_modules("pandas")
    frames = enumerate([results] if isinstance(results, Result) else results)
    return _make_data_frame([row for index, result in frames for row in make_rows(result, index)], _DTYPES)


def make_rows(result: Result, frame_index: int) -> Iterator[list[Any]]:
    """Yield each hand's values in column order, with None for a missing one."""
    if not isinstance(result, Result):
        raise HandBenchError(f"Expected the results of a HandParser, got a {type(result).__name__}.")
    for hand in result.hands:
        cells = {"frame_index": frame_index, "seconds": result.seconds, **_get_cells(hand)}
        yield [cells.get(column) for column in _DTYPES]


def _get_cells(hand: Hand) -> dict[str, Any]:
    cells = {"hand_id": hand.id, "side": hand.side, "score": float(hand.score), "facing": hand.facing}
    cells.update(zip(_BOX_COLUMNS, map(int, hand.box), strict=True))
    for name, finger in hand.fingers.items():
        cells |= {f"{name}_raised": finger.raised, f"{name}_flexion": finger.flexion}
        cells[f"{name}_tip_x"], cells[f"{name}_tip_y"] = map(float, finger.tip)
    if hand.joints is not None and hand.visibility is not None:
        cells.update(zip(_JOINT_COLUMNS, hand.joints.ravel().tolist(), strict=True))
        cells.update(zip(_VISIBILITY_COLUMNS, hand.visibility.tolist(), strict=True))
    return cells


def check_table_format(path: Path) -> None:
    """Raise unless `write_table` can write the format that the suffix of `path` names."""
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise HandBenchError(f"--table must end in .csv or .parquet, got {path}.")
    if path.suffix.lower() == ".parquet":
        require_modules("pandas", "pyarrow")


def write_table(path: Path, lines: Iterable[bytes]) -> None:
    """Write CSV or Parquet in batches. Each line is a JSON list of a source's name and a row."""
    dtypes = {"source": "str"} | _DTYPES
    if path.suffix.lower() == ".csv":
        with path.open("w", encoding="utf-8", newline="") as file:
            file.writelines(format_csv(row, []) for row in itertools.chain([dtypes], map(json.loads, lines)))
        return
    import pyarrow.parquet

    schema = pyarrow.Schema.from_pandas(_make_data_frame([], dtypes), preserve_index=False)
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for rows in itertools.batched(map(json.loads, lines), _BATCH_ROW_COUNT):
            writer.write_table(pyarrow.Table.from_pandas(_make_data_frame(rows, dtypes), schema, False))


def _make_data_frame(rows: Iterable[list[Any]], dtypes: dict[str, str]) -> "pandas.DataFrame":
    import pandas

    return pandas.DataFrame(rows, columns=list(dtypes)).astype(dtypes)
