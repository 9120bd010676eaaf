"""A split as plain files, for other frameworks."""

import json
from pathlib import Path

import datasets
from pydantic import BaseModel

from hand_bench.data.sample import Sample
from hand_bench.data.sample_ids import get_relative_path
from hand_bench.data.split_info import SplitInfo, read_column
from hand_bench.data.splits import iterate_samples
from hand_bench.errors import HandBenchError
from hand_bench.io.files import list_files, lock_directory, write_directory_atomically
from hand_bench.io.images import get_orientation, open_image
from hand_bench.io.masks import encode_mask
from hand_bench.io.stored_json import Format
from hand_bench.runtime.terminal import track_progress
from hand_bench.runtime.threads import thread_map
from hand_bench.schemas import SCHEMA_FILE

_SUFFIXES = {"JPEG": ".jpg", "PNG": ".png"}


class DumpRecord(BaseModel):
    format: int = 1
    dataset: str
    split: str
    at_points: bool


DUMP_FILE = "dump.json"
DUMP_FORMAT = Format(DumpRecord, "the record of a dump")


def dump_split(dataset: datasets.Dataset, info: SplitInfo, out: Path, *, overwrite: bool = False) -> None:
    """Write images/<id>, masks/<id>.png, schema.json and dump.json. Upright RGB files keep their bytes."""

    def write_sample(sample: Sample) -> None:
        data = sample.image_bytes()
        with open_image(data, f"The image of {sample.id}") as header:
            is_plain = header.mode == "RGB" and get_orientation(header) == 1
            suffix = _SUFFIXES.get(header.format or "") if is_plain else None
        image_path = directory / "images" / get_relative_path(sample.id, suffix or ".png")
        mask_path = directory / "masks" / get_relative_path(sample.id, ".png")
        for path in (image_path, mask_path):
            path.parent.mkdir(parents=True, exist_ok=True)
        if suffix:
            image_path.write_bytes(data)
        else:
            sample.image().save(image_path, compress_level=1)
        with mask_path.open("xb") as file:  # fails if two ids name one file
            file.write(encode_mask(sample.mask()))

    ids = set(map(str, read_column(dataset, "id")))
    for path in list_files(out / "masks", (".png",), recursive=True) if (out / "masks").is_dir() else ():
        if path.relative_to(out / "masks").with_suffix("").as_posix() not in ids:
            raise HandBenchError(
                f"{out} holds other frames, such as {path.name}. Give each split its own --out."
            )
    record = DumpRecord(dataset=info.dataset, split=info.split, at_points=info.at_points)
    with lock_directory(out), write_directory_atomically(out, overwrite=overwrite) as directory:
        (directory / SCHEMA_FILE).write_text(json.dumps(info.schema.to_json()), encoding="utf-8")
        (directory / DUMP_FILE).write_text(record.model_dump_json(), encoding="utf-8")
        for _ in track_progress(thread_map(write_sample, iterate_samples(dataset)), "Writing", len(dataset)):
            pass
