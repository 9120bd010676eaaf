"""Models from the Hugging Face Hub."""

from pathlib import Path

from hand_bench.hub.repository import Repository, evict_on_error
from zoo.checkpoints import model_directory as checkpoint
from zoo.models.base import SegmentationModel
from zoo.record import FRAMES_FILE, RECORD_FILE, WEIGHTS_FILE, Record


def load_model(address: str, revision: str | None = None) -> SegmentationModel:
    """The model at `hf://user/repo`, at a branch, tag or commit if `revision` names one."""
    with Repository.parse(address, "model", revision).pin_commit(RECORD_FILE) as repository:
        with evict_on_error(path := repository.fetch(RECORD_FILE)):
            record = Record.load(path)
        weights = _fetch_weights(repository, record)
    return checkpoint.load(record, weights)


def fetch_published(record: Record) -> Path:
    """The weights of one of the zoo's sets, from the commit that its bundled record names."""
    assert record.hub is not None
    repository = Repository(record.hub.repository, "model", record.hub.commit)
    repository.fetch(RECORD_FILE)  # the Hub counts a download by the request for this file
    return _fetch_weights(repository, record)


def _fetch_weights(repository: Repository, record: Record) -> Path:
    """The list of training frames, if there is one, is fetched into the same directory."""
    repository.fetch_if_present(FRAMES_FILE)
    return repository.fetch(WEIGHTS_FILE, record.sha256)
