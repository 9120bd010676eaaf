"""Uploading one model, or all of the zoo's weight sets, to the Hugging Face Hub."""

from collections.abc import Iterator
from pathlib import Path

from hand_bench.errors import HandBenchError
from hand_bench.hub.cards import CARD_FILE
from hand_bench.hub.repository import Repository
from hand_bench.hub.upload import Destination
from hand_bench.io.files import StrPath, write_text
from zoo import pretrained
from zoo.checkpoints.model_directory import load
from zoo.factory import find_weights
from zoo.publishing.model_card import build_model_card
from zoo.record import FRAMES_FILE, RECORD_FILE, WEIGHTS_FILE, HubCopy, Record


def push_model(
    model: StrPath,
    repository: str,
    *,
    licence: str | None = None,
    public: bool = False,
    overwrite: bool = False,
) -> Repository:
    """Upload a model's weights, record and card. Returns the repository at the new commit.

    Args:
        model: A run directory, or a name with weights.
        repository: `user/repo`. It is created if need be.
        licence: A Hub licence id, such as "mit". By default it is the record's.
        public: Let everyone read the repository.
        overwrite: Replace all the files of an existing repository.

    Example:
        push_model("runs/mine", "user/my-hands", licence="mit")
    """
    destination = Destination(Repository.parse(repository, "model"), public, overwrite)
    known = pretrained.load_weight_records(third_party=True).get(str(model).lower())
    record, weights = (known, Path()) if known and known.source_url else find_weights(model)  # no download
    if record.source_url:
        raise HandBenchError(f"{model} holds a third party's weights, which may not be redistributed.")
    record = record.replace(licence=licence or record.licence)
    destination.check(record.licence)
    return destination.upload(_collect_files(record, weights, destination.repository))


def push_zoo(namespace: str, *, public: bool = False, overwrite: bool = False) -> Iterator[Repository]:
    """Upload each weight set, note the commit in its record, and yield its repository.

    Args:
        namespace: A Hub user or organisation. A set goes to `namespace/architecture.tag`.
        public: Let everyone read the repositories.
        overwrite: Upload the sets that are already there too. Without it an interrupted run can be repeated.

    Example:
        pushed = list(push_zoo("my-organisation", public=True))
    """
    uploads = []
    for name, record in pretrained.load_weight_records().items():  # every check comes before the first upload
        repository = Repository.parse(f"{namespace.rstrip('/')}/{name}", "model")
        if overwrite or record.hub is None or record.hub.repository != repository.id:
            destination = Destination(repository, public, overwrite)
            destination.check(record.licence)
            uploads.append((name, record, destination, _collect_files(*find_weights(name), repository)))
    for name, record, destination, files in uploads:
        pushed = destination.upload(files)
        record = record.replace(hub=HubCopy(repository=pushed.id, commit=str(pushed.revision)))
        write_text(pretrained.WEIGHTS_DIRECTORY / name / RECORD_FILE, record.to_json())
        yield pushed


def _collect_files(record: Record, weights: Path, repository: Repository) -> dict[str, Path | bytes]:
    """Only these files, because a run directory also holds the optimizer state and training images."""
    load(record, weights)  # weights that would not load again are not worth uploading
    record, frames = record.redact_paths(), weights.with_name(FRAMES_FILE)
    return {
        WEIGHTS_FILE: weights,
        **({FRAMES_FILE: frames} if frames.is_file() else {}),
        RECORD_FILE: record.replace(hub=None).to_json().encode(),
        CARD_FILE: build_model_card(record, repository),
    }
