import time

import pytest

from hand_bench import HandBenchError
from hand_bench.hub.repository import Repository
from hand_bench.hub.upload import Destination

REPOSITORY = Repository("me/hands", "model")
CAUSES = [(429, "429, too many requests"), (403, "answered 403"), (507, "answered 507")]
HTML_CAUSE = (b"<html>Sign in to this network</html>", "answer is not the Hub's")


@pytest.fixture(autouse=True)
def _skip_retry_delays(monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)


@pytest.mark.parametrize(("answer", "cause"), [*CAUSES, HTML_CAUSE])
def test_download_error_names_cause(hub, answer, cause):
    hub.add("me/hands", {"config.json": b"{}"})
    hub.failures["/me/hands"] = answer
    with pytest.raises(HandBenchError, match=cause):
        REPOSITORY.fetch("config.json")
    with pytest.raises(HandBenchError, match=cause):
        REPOSITORY.pin_commit("config.json").__enter__()


@pytest.mark.parametrize(
    ("step", "answer", "cause"),
    [
        *((step, *cause) for step in ("/upload/", "/lfs/objects/batch", "/commit/") for cause in CAUSES),
        *((step, *HTML_CAUSE) for step in ("/api/models/", "/preupload/", "/lfs/objects/batch", "/commit/")),
    ],
)
def test_upload_error_names_cause(hub, step, answer, cause):
    hub.failures[step] = answer
    with pytest.raises(HandBenchError, match=cause):
        Destination(REPOSITORY).upload({"model.safetensors": b"weights"})
    assert list(hub.repos["me/hands"].files) == [".gitattributes"]
