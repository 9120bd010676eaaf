"""IPN-Finger: 1,000 frames of IPN-Hand (Benitez-Garcia et al.), for whoever has a copy."""

import functools
import hashlib
from collections import Counter
from dataclasses import replace

import datasets

from hand_bench.data.custom.build_splits import build_splits
from hand_bench.data.custom.layouts import list_frames
from hand_bench.data.hub.load import load_repository
from hand_bench.data.readers.listing import Content, ListedFrame, Listing, read_source_image
from hand_bench.data.registry import HUB_PREFIX, Request
from hand_bench.data.sample_ids import SPLIT_NAMES, get_frame_id
from hand_bench.data.splits import Sample, check_same_size, iterate_samples, schema_of
from hand_bench.errors import HandBenchError, format_truncated_list
from hand_bench.schemas import SCHEMAS, Schema

FRAMES = 1000
TEST_FRAMES = 150
TEST_SUBJECTS = (
    "1CM1_1_R",
    "1CM1_2_R",
    "1CM1_3_R",
    "1CM42_15_R",
    "1CM42_30_R",
    "1CM42_31_R",
    "1CV12_12_R",
    "1CV12_15_R",
    "1CV12_21_R",
    "4CM11_13_R",
    "4CM11_18_R",
    "4CM11_20_R",
    "4CM11_24_L",
)

_FINGER = SCHEMAS["finger"]


def load_splits(request: Request) -> dict[str, datasets.Dataset]:
    if request.root is None:
        raise HandBenchError(
            "There is no copy of IPN-Finger here, and we know of no public release to download. If you have "
            f"its files, run `hand-bench prepare {request.name} SOURCE` with their directory, zip or "
            f"{HUB_PREFIX}user/repo. The nearest that you can get is 'vera-hand': the same authors' "
            "frames of the same videos, scored at labelled points. 'synth-finger' has masks of the same "
            "classes, and is built in."
        )
    _FINGER.merge_table(request.target_schema)
    by_subject = request.name == "ipn-finger-subjects"
    if request.root.startswith(HUB_PREFIX):
        listing = _list_repository(request.root, request.target_schema)
    else:
        listing = list_frames(request, ids_of=_FINGER, lists=not by_subject)
    frames = _select_original_frames(listing)
    if listing.listed_splits and "train" not in listing.listed_splits:
        frames = [replace(frame, split=frame.split or "train") for frame in frames]
    if by_subject:
        frames = _split_by_subject(frames)
    elif len({frame.split for frame in frames}) == 1:
        frames = _split_by_rank(frames)
    listing.frames = frames
    if request.partial:  # all thousand are here, so an image without its mask is not one of them
        listing.missing.clear()
    return build_splits(request, listing, mirrors=True)


def _select_original_frames(listing: Listing) -> list[ListedFrame]:
    """Return the frames by their bare names. Mirrors that the copy holds are made again, not counted."""
    names = Counter(frame.name for frame in listing.frames)
    frames = [
        replace(frame, id=frame.name)
        for frame in listing.frames
        if frame.name == get_frame_id(frame.name) or get_frame_id(frame.name) not in names
    ]
    if len(frames) != FRAMES:
        raise HandBenchError(
            f"{listing.source} has {len(frames):,} labelled frames, but IPN-Finger has exactly {FRAMES:,}. "
            "Load any other set as the dataset 'folder'."
        )
    if repeated := [frame.path for frame in frames if names[frame.name] > 1]:
        raise HandBenchError(
            f"IPN-Finger's frames each have their own name, unlike {format_truncated_list(repeated, 4)}."
        )
    return frames


def _split_by_rank(frames: list[ListedFrame]) -> list[ListedFrame]:
    ranked = sorted(frames, key=lambda frame: hashlib.sha256(f"ipn-finger:{frame.id}".encode()).digest())
    return [
        replace(frame, split="test" if rank < TEST_FRAMES else "train") for rank, frame in enumerate(ranked)
    ]


def _split_by_subject(frames: list[ListedFrame]) -> list[ListedFrame]:
    if nameless := [frame.path for frame in frames if "_#" not in frame.id]:
        raise HandBenchError(
            f"The split by subject needs IPN-Hand's names, such as 1CM1_1_R_#217_000001, whose subject is "
            f"the part before '_#'. These have none: {format_truncated_list(nameless, 3)}."
        )
    return [
        replace(frame, split="test" if frame.id.partition("_#")[0] in TEST_SUBJECTS else "train")
        for frame in frames
    ]


def _list_repository(address: str, schema: Schema) -> Listing:
    listing = Listing(address, schema)
    for split, dataset in load_repository(address).items():
        stored, table = schema_of(dataset), dataset.with_format("arrow")
        stored.merge_table(schema)
        for index, sample in enumerate(iterate_samples(dataset)):
            path = f"{sample.id} in {address}"
            read = functools.partial(_read_row, table, index, stored, schema, path)
            listing.frames.append(ListedFrame(sample.id, path, read, SPLIT_NAMES.get(split)))
            contents = hashlib.sha256(sample.image_bytes() + (sample.row["mask"]["bytes"] or b"")).hexdigest()
            listing.versions.append(f"{contents}:{stored.names}:{sample.row.get('model_labelled')}")
    return listing


def _read_row(table: datasets.Dataset, index: int, stored: Schema, schema: Schema, path: str) -> Content:
    sample = Sample(table[index].to_pylist()[0])
    source, ids = read_source_image(sample.image_bytes(), f"The image of {path}"), sample.mask()
    check_same_size(source.image, ids, path)
    stored.check_ids(ids, path)
    return Content(source, stored.merge_table(schema)[ids], sample.row.get("model_labelled"))
