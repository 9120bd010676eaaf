"""`dabnet.ipn-finger`, which is downloaded from its author."""

import functools
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
import torch

import zoo
from hand_bench import HandBenchError
from hand_bench.io.files import compute_sha256
from zoo import pretrained
from zoo.checkpoints.third_party import read_legacy_tensors

NAME = "dabnet.ipn-finger"
RECORD = pretrained.find_weight_set(NAME)[0]


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Returns a function that serves bytes on loopback, and points the record at them."""
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(pretrained, "WEIGHTS_DIRECTORY", tmp_path)
        (tmp_path / NAME).mkdir()

        def serve_bytes(data, **changes):
            (tmp_path / "weights.pkl").write_bytes(data)
            record = RECORD.replace(
                source_url=f"http://127.0.0.1:{server.server_port}/weights.pkl", **changes
            )
            (tmp_path / NAME / "config.json").write_text(record.to_json())
            return tmp_path / "weights.pkl"

        yield serve_bytes
        server.shutdown()


def test_download_is_converted_from_bgr_and_cached(serve, tmp_path):
    original = zoo.get("dabnet").requires_grad_(False)
    for tensor in original.get_weights().values():
        if tensor.ndim == 1:
            tensor.uniform_(0.5, 1)
    checkpoint = {"epoch": 1, "model_state": original.get_weights()}
    torch.save(checkpoint, tmp_path / "legacy", _use_new_zipfile_serialization=False)
    data = (tmp_path / "legacy").read_bytes()
    served = serve(data, sha256=compute_sha256(data))

    images, model = torch.rand(1, 3, 40, 56), zoo.get(NAME, pretrained=True)
    expected = original.segment(original.normalise(images).flip(1))
    torch.testing.assert_close(model.coarse_logits(images), expected, rtol=0, atol=1e-4 * expected.std())
    served.unlink()
    assert zoo.get("DABNet", pretrained="IPN-Finger").record == model.record


def test_bad_download_is_rejected_and_not_cached(serve, home):
    served = serve(b"<html>Sign in</html>")
    with pytest.raises(HandBenchError, match=f"does not have the SHA-256 {RECORD.sha256}"):
        zoo.get(NAME)
    served.unlink()
    with pytest.raises(HandBenchError, match=r"404.*save that file as .*weights\.pkl"):
        zoo.get(NAME)
    assert not list(home.rglob("*.pkl"))


def test_authors_checkpoint_matches_its_record(serve, samples):
    served = serve((samples / "data/authors/DABNet_finger_ipn.pkl").read_bytes())
    model, original = zoo.get(NAME), zoo.get("dabnet")
    assert model.provenance().weights_sha256 == RECORD.sha256
    assert "ipn-finger" in model.provenance().trained_on
    original.load_weights(read_legacy_tensors(served, original.get_weights()))
    images = torch.rand(1, 3, 40, 56)
    expected = original.segment(original.normalise(images).flip(1))
    torch.testing.assert_close(model.coarse_logits(images), expected, rtol=0, atol=1e-4)


def test_it_is_not_listed_among_our_weight_sets():
    assert pretrained.load_weight_records(third_party=True).keys() - pretrained.load_weight_records() == {
        NAME
    }
    assert [path.name for path in (pretrained.WEIGHTS_DIRECTORY / NAME).iterdir()] == ["config.json"]
