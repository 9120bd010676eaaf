import json

import pytest
import safetensors.torch
import torch

import zoo
from hand_bench import HandBenchError, evaluate
from hand_bench.io import fingerprints
from hand_bench.io.files import compute_sha256, lock_path
from hand_bench.schemas import get_schema
from zoo import pretrained
from zoo.checkpoints.history import append_run_to_record
from zoo.record import Record, Training
from zoo.registry import BUILT_IN

IMAGES = torch.rand(1, 3, 40, 56, generator=torch.Generator().manual_seed(0))
RUN = {"command": "", "dataset": "synth-finger", "samples": 1, "minutes": 1, "hardware": "a CPU"}


@pytest.fixture
def saved(tmp_path):
    model = zoo.get("dabnet", schema="sides")
    zoo.save(model, tmp_path / "mine")
    return model, tmp_path / "mine"


def edit_record(directory, **changes):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_save_and_load_round_trip(saved):
    model, directory = saved
    loaded = zoo.get(str(directory))
    assert (loaded.schema.name, loaded.record.name) == ("sides", "mine")
    assert not loaded.training
    assert torch.equal(loaded(IMAGES), model(IMAGES))
    with pytest.raises(HandBenchError, match="overwrite"):
        zoo.save(model, directory)
    with pytest.raises(HandBenchError, match="predict schema 'sides'"):
        zoo.get(directory, schema="finger")


def test_eight_bit_storage_is_small_and_close(tmp_path):
    model = zoo.get("fingerseg", adu=False)
    zoo.save(model, tmp_path, int8=True)
    loaded = zoo.get(tmp_path)
    assert loaded.options["adu"] is False
    assert (tmp_path / "model.safetensors").stat().st_size < 1.2 * sum(p.numel() for p in model.parameters())
    for actual, expected in zip(loaded.parameters(), model.parameters(), strict=True):
        assert (actual - expected).abs().max() <= expected.abs().max() / 250


def test_corrupt_weights_are_rejected(saved):
    weights = saved[1] / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x07")
    with pytest.raises(HandBenchError, match="checksum"):
        zoo.get(saved[1])


def test_missing_tensor_is_rejected(saved):
    weights = saved[1] / "model.safetensors"
    state = safetensors.torch.load(weights.read_bytes())
    name, _ = state.popitem()
    safetensors.torch.save_file(state, weights)
    edit_record(saved[1], sha256=compute_sha256(weights))
    with pytest.raises(HandBenchError, match=f"does not fit dabnet.*Missing key.*{name}"):
        zoo.get(saved[1])


def test_second_save_into_one_directory_is_rejected_while_first_runs(saved, tmp_path):
    with lock_path(tmp_path / "busy/model.safetensors"), pytest.raises(HandBenchError, match="busy"):
        zoo.save(saved[0], tmp_path / "busy", overwrite=True)


def test_record_cannot_pass_other_arguments_as_options(saved):
    edit_record(saved[1], options={"schema": "hand"})
    with pytest.raises(HandBenchError, match="takes no options"):
        zoo.get(saved[1])


def test_later_format_is_rejected(saved):
    edit_record(saved[1], format=3)
    with pytest.raises(HandBenchError, match="format 3"):
        zoo.get(saved[1])


def test_weight_sets_by_name(saved, monkeypatch):
    model, directory = saved
    directory.rename(directory.with_name("dabnet.synth"))
    monkeypatch.setattr(pretrained, "WEIGHTS_DIRECTORY", directory.parent)
    assert zoo.list_models(pretrained=True) == ["dabnet"]
    assert zoo.list_models() == list(BUILT_IN)
    for loaded in (zoo.get("dabnet", pretrained=True), zoo.get("dabnet.synth")):
        assert torch.equal(loaded(IMAGES), model(IMAGES))
    assert zoo.get("dabnet").record is None
    with pytest.raises(HandBenchError, match=r"These have: dabnet.synth.*hand-bench train segnet"):
        zoo.get("segnet", pretrained=True)
    with pytest.raises(HandBenchError, match="msdb-fcn-r18"):
        zoo.get("msdb-fcn", pretrained=True)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("fingerseq", "Did you mean 'fingerseg'"),
        ("runs/none", "does not exist"),
        ("dabnet.x", "no pretrained"),
    ],
)
def test_unknown_name_raises(name, message):
    with pytest.raises(HandBenchError, match=message):
        zoo.get(name)


def test_result_names_record_only_while_weights_are_unchanged(saved, make_dataset, blocks):
    model, dataset = zoo.get(saved[1]), make_dataset({"a": blocks(0, classes=3)}, "sides")
    result = evaluate(model, dataset)
    assert (result.model, result.weights_sha256) == ("mine", compute_sha256(saved[1] / "model.safetensors"))
    next(model.parameters()).data += 0.01
    changed = evaluate(model, dataset)
    assert changed.model == "dabnet"
    assert changed.weights_sha256 != result.weights_sha256


def test_changed_weights_keep_history_and_lose_scores(saved, tmp_path):
    edit_record(saved[1], training=[RUN], scores={"val": 0.5}, resolution=96)
    model = zoo.get(saved[1])
    assert zoo.save(model, tmp_path / "copy") == model.record
    next(model.parameters()).data += 0.01
    record = zoo.save(model, tmp_path / "tuned")
    assert (record.name, record.scores, record.resolution) == ("tuned", {}, 96)
    assert record.trained_on == zoo.get(tmp_path / "tuned").provenance().trained_on
    assert record.trained_on == ["synth-finger", "unrecorded"]
    assert record.compute == "1.0 min on a CPU + unrecorded"


def test_run_directory_named_like_model_is_ambiguous(saved, monkeypatch):
    monkeypatch.chdir(saved[1].parent)
    saved[1].rename("fingerseg")
    with pytest.raises(HandBenchError, match=r"Write \./fingerseg"):
        zoo.get("fingerseg", pretrained=True)
    assert zoo.get("./fingerseg").architecture == "dabnet"


@pytest.mark.parametrize(("name", "expected"), [("pidnet", "pidnet-s"), ("ddrnet", "ddrnet23-slim")])
def test_short_names_resolve(name, expected):
    assert zoo.get(name).architecture == expected
    assert zoo.get(name, pretrained=True).record.name == f"{expected}.synth"


def test_finer_weights_are_merged_by_summing_probabilities(saved, tmp_path):
    fine, coarse = zoo.get(saved[1]), zoo.get(saved[1], schema="hand")
    background, left, right = fine.coarse_logits(IMAGES).softmax(1).unbind(1)
    torch.testing.assert_close(coarse.coarse_logits(IMAGES).exp(), torch.stack([background, left + right], 1))
    assert coarse(IMAGES).shape == (1, 2, 40, 56)
    assert coarse.provenance() == fine.provenance()
    assert get_schema(coarse.current_record().schema) == coarse.schema == get_schema("hand")
    with pytest.raises(HandBenchError, match="only merged into 'hand'"):
        zoo.save(coarse, tmp_path / "merged")


def test_fingerprints_are_stored_apart_from_hashes(saved):
    model, directory = saved
    model.trained_frames = frozenset({"0123456789abcdef", f"{fingerprints.PREFIX}AAAA"})
    zoo.save(model, directory, overwrite=True)
    assert (directory / "trained_frames.txt").read_text() == "0123456789abcdef\n"
    assert zoo.get(directory).trained_frames == model.trained_frames


@pytest.mark.parametrize(
    ("architecture", "imagenet", "start"),
    [("dabnet", False, []), ("fingerseg", True, ["imagenet"]), ("dinov2-s", True, ["lvd-142m"])],
)
def test_record_of_format_1_names_its_pretraining_once_upgraded(architecture, imagenet, start):
    old = {"format": 1, "name": "old", "architecture": architecture, "options": {}, "schema": {}}
    record = Record.from_json(json.dumps(old | {"imagenet": imagenet, "training": [RUN]}), "config.json")
    assert record.trained_on == [*start, "synth-finger"]
    assert record.from_scratch == (not imagenet)
    assert Record.from_json(record.to_json(), "config.json") == record


def test_run_names_its_parent_by_hash_and_inherits_its_history(saved):
    edit_record(saved[1], training=[RUN], pretraining="imagenet")
    parent, run = zoo.get(saved[1]).record, Training(**RUN | {"dataset": "folder"})
    record = append_run_to_record(saved[0], "child", run, parent=parent, backbone=False)
    assert [run.parent_sha256 for run in record.training] == [
        None,
        compute_sha256(saved[1] / "model.safetensors"),
    ]
    assert record.trained_on == ["imagenet", "synth-finger", "folder"]


@pytest.mark.parametrize(
    ("spelling", "expected"),
    [
        ("FingerSeg", "fingerseg"),
        ("FASSD-Net", "fassdnet"),
        ("FC-HarDNet-70", "fc-hardnet70"),
        ("HarDNet", "fc-hardnet70"),
        ("PIDNet", "pidnet-s"),
        ("Fast_SCNN", "fast-scnn"),
        ("Bayesian SegNet", "bayesian-segnet"),
        ("DDRNet23-Slim", "ddrnet23-slim"),
    ],
)
def test_names_ignore_case_and_punctuation(spelling, expected):
    with torch.device("meta"):
        assert zoo.get(spelling).architecture == expected


def test_inexact_name_yields_to_run_directory(saved, monkeypatch):
    monkeypatch.chdir(saved[1].parent)
    saved[1].rename("dinov2")
    assert zoo.get("dinov2").record.name == "mine"


def test_pretrained_string_loads_what_it_names(saved):
    model, directory = saved
    for source in (directory, str(directory)):
        assert torch.equal(zoo.get("dabnet", pretrained=source)(IMAGES), model(IMAGES))
    for source in ("synth", "SYNTH", "dabnet.synth"):
        assert zoo.get("DABNet", pretrained=source).record.name == "dabnet.synth"
    assert zoo.get("DABNet.Synth").record.name == "dabnet.synth"


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("fingerseg", "rhd", "fingerseg.rhd has no pretrained"),
        ("fingerseg", "ipn-finger", "These have:.*dabnet.ipn-finger"),
        ("fingerseg", "False", "no pretrained"),
        ("fingerseg", "", "must be a bool"),
        ("fingerseg", "runs/absent", "does not exist"),
        ("fingerseg", __file__, "is a file"),
        ("fingerseg", "dabnet.synth", "weights of dabnet, not of fingerseg"),
        ("dabnet.synth", "ipn-finger", "needs an architecture"),
        ("fingerseg", {"weight": 0}, "must be a bool"),
    ],
)
def test_pretrained_string_never_loads_other_weights(name, source, message):
    with pytest.raises(HandBenchError, match=message):
        zoo.get(name, pretrained=source)


def test_loading_ignores_global_torch_state(saved):
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"), torch.inference_mode():
            loaded = zoo.get(saved[1])
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(loaded(IMAGES), saved[0](IMAGES))
    loaded(IMAGES).sum().backward()


@pytest.mark.parametrize("wrap", [torch.compile, torch.nn.DataParallel])
def test_save_unwraps_model(saved, tmp_path, wrap):
    model = zoo.get(saved[1])
    assert zoo.save(wrap(model), tmp_path / "wrapped") == model.record


def test_redact_paths_keeps_only_last_components():
    command = (
        r"python scripts/train.py --root 'patients/jane doe/a' --init hf://u/r --out 'C:\runs\b' --seed 1"
    )
    run = Training(**RUN | {"command": command})
    record = Record(name="", architecture="", options={}, schema={}, training=[run]).redact_paths()
    assert (
        record.training[0].command == "python scripts/train.py --root ./a --init hf://u/r --out ./b --seed 1"
    )
