import hashlib
import json
import shutil

import pytest
import safetensors.torch
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from PIL import Image

import zoo
from hand_bench.backends.torch_model import hash_state_dict
from hand_bench.errors import HandBenchError
from hand_bench.hub.repository import Repository
from zoo import pretrained
from zoo.publishing.push import push_model
from zoo.record import Record, Training

pytestmark = pytest.mark.usefixtures("hub")

ADDRESS = "hf://me/hands"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs") / "first"
    zoo.save(zoo.get("dabnet"), directory)
    return directory


@pytest.fixture
def run(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "first")


@pytest.fixture
def pushed(saved, hub):
    hub.add("me/hands", {path.name: path.read_bytes() for path in saved.iterdir()})
    return hub.repos["me/hands"]


def edit_record(directory, **changes):
    path = directory / "config.json"
    path.write_text(Record.load(path).replace(**changes).to_json())


def has_weights_of(model, directory):
    return hash_state_dict(model.get_weights()) == Record.load(directory / "config.json").state_sha256


def test_push_is_private_omits_other_files_and_round_trips(run, hub, cli):
    for name in ("checkpoint.pt", "metrics.csv", "samples.jpg", "README.md", "trained_fingerprints.txt"):
        (run / name).write_text("private")
    (run / "trained_frames.txt").write_text("0123456789abcdef\n")
    edit_record(run, scores={"directory val": 0.4321})
    status, out, err = cli("push", "model", run, "me/hands")
    assert status == 0, err
    repo = hub.repos["me/hands"]
    assert out == f"Pushed {ADDRESS}@{repo.head} (private)\n"
    assert repo.private
    assert set(repo.files) == {
        ".gitattributes",
        "README.md",
        "config.json",
        "model.safetensors",
        "trained_frames.txt",
    }
    card = ModelCard(repo.files["README.md"].decode())
    assert "| directory val | 43.21 |" in card.text
    assert card.data.license is None and "Licence" not in card.text
    model = zoo.get(ADDRESS)
    assert has_weights_of(model, run) and not model.training
    assert model.trained_frames == {"0123456789abcdef"}


def test_third_party_weights_are_not_pushed(hub):
    with pytest.raises(HandBenchError, match="may not be redistributed"):
        push_model("dabnet.ipn-finger", ADDRESS)
    assert not hub.requests


def test_card_escapes_names(run, hub):
    name = "<img src=x> [a](http://b) *c* | `d`\n# e"
    training = Training(command="hand-bench train\n```<b>", dataset=name, samples=8, minutes=1, hardware=name)
    edit_record(
        run, name=name, scores={name: 0.5}, photo_scores={name: 5}, limits=[name], training=[training]
    )
    push_model(run, ADDRESS, licence="MIT", public=True)
    repo = hub.repos["me/hands"]
    card = ModelCard(repo.files["README.md"].decode())
    page = MarkdownIt().enable("table").render(card.text)
    assert page.count("&lt;img src=x&gt; [a](http://b) *c* | `d` # e") == 6
    assert not any(tag in page for tag in ("<img", "<a ", "<em>", "<b>"))
    assert card.data.license == "mit"
    assert not repo.private


def test_card_has_scores_limits_terms_and_runnable_snippet(run, hub, tmp_path, monkeypatch):
    training = Training(
        command="hand-bench train", dataset="rhd-finger", samples=8, minutes=1, hardware="a CPU"
    )
    edit_record(
        run, training=[training], pretraining="lvd-142m", resolution=32, photo_scores={"probes": 88.04}
    )
    push_model(run, ADDRESS)
    card = hub.repos["me/hands"].files["README.md"].decode()
    for fact in ("| probes | 88.0 |", "pretrained on LVD-142M", "research only", "all rendered", "32 x 32"):
        assert fact in card
    (snippet,) = (token.content for token in MarkdownIt().parse(card) if token.type == "fence")
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (48, 40)).save("photo.jpg")
    exec(snippet, names := {})
    assert names["mask"].shape == (40, 48)


@pytest.mark.parametrize(
    ("private", "options", "message"),
    [
        (False, ["--overwrite"], "is public"),
        (True, ["--overwrite", "--public"], "is private"),
        (True, [], "already holds notes.txt"),
    ],
)
def test_existing_repository_is_not_exposed_or_replaced(saved, hub, cli, private, options, message):
    hub.add("me/hands", {"notes.txt": b"mine"}, private)
    status, _, err = cli("push", "model", saved, "me/hands", *options)
    assert status == 1 and message in err
    assert {method for method, _ in hub.requests} == {"GET"}


def test_overwriting_leaves_no_old_file_and_old_revisions_still_load(run, pushed):
    pushed.change({"trained_frames.txt": b"0123456789abcdef"})
    first = pushed.head
    edit_record(run, name="second")
    push_model(run, ADDRESS, overwrite=True)
    assert "trained_frames.txt" not in pushed.files
    assert zoo.get(ADDRESS).record.name == "second"
    assert zoo.get(ADDRESS, revision=first).record.name == "first"


def test_invalid_push_raises_before_creating_repository(run, hub, monkeypatch, go_offline):
    with pytest.raises(HandBenchError, match="does not accept the licence 'apache2'"):
        push_model(run, ADDRESS, licence="apache2", public=True)
    monkeypatch.setenv("HF_TOKEN", "hf_other_dummy")
    with pytest.raises(HandBenchError, match=r"answered 403.*token"):
        push_model(run, ADDRESS)
    edit_record(run, sha256="0" * 64)
    with pytest.raises(HandBenchError, match="checksum"):
        push_model(run, ADDRESS)
    with pytest.raises(HandBenchError, match="does not exist"):
        push_model(run / "absent", ADDRESS)
    go_offline()
    with pytest.raises(HandBenchError, match="cannot be reached"):
        push_model(run, ADDRESS)
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(HandBenchError, match="needs a Hub token"):
        push_model(run, ADDRESS)
    assert "me/hands" not in hub.repos


def test_offline_load_requires_cache(saved, pushed, hub, go_offline):
    zoo.get(ADDRESS)
    go_offline()
    hub.requests.clear()
    assert has_weights_of(zoo.get(ADDRESS), saved)
    with pytest.raises(HandBenchError, match=r"config.json from hf://me/other.*not in the cache.*local copy"):
        zoo.get("hf://me/other")
    assert not hub.requests


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
def test_corrupted_download_raises_and_retry_recovers(saved, pushed, hub, name):
    hub.corrupted.add(name)
    with pytest.raises(HandBenchError, match=f"{name} (from .* wrong checksum|cannot be read as JSON)"):
        zoo.get(ADDRESS)
    hub.corrupted.clear()
    assert has_weights_of(zoo.get(ADDRESS), saved)


@pytest.mark.parametrize("digit_count", [40, 64])
def test_etag_need_not_be_hash_of_contents(saved, pushed, hub, digit_count):
    hub.etag_function = lambda name, data: hashlib.sha512(data).hexdigest()[:digit_count]
    assert has_weights_of(zoo.get(ADDRESS), saved)


@pytest.mark.parametrize("status", [503, 429, 401])
def test_cached_model_loads_after_one_request_while_hub_fails(saved, pushed, hub, status):
    zoo.get(ADDRESS)
    hub.failures["/me/hands"] = status
    hub.requests.clear()
    for address in (ADDRESS, f"{ADDRESS}@{pushed.head}"):
        assert has_weights_of(zoo.get(address), saved)
    assert len(hub.requests) == 1


def test_interrupted_update_keeps_old_weights_offline(saved, pushed, hub, go_offline):
    zoo.get(ADDRESS)
    record = json.loads(pushed.files["config.json"]) | {"sha256": hashlib.sha256(b"new").hexdigest()}
    pushed.change({"model.safetensors": b"new", "config.json": json.dumps(record).encode()})
    hub.failures["model.safetensors"] = 507
    with pytest.raises(HandBenchError, match="507"):
        zoo.get(ADDRESS)
    go_offline()
    assert has_weights_of(zoo.get(ADDRESS), saved)


def test_push_redacts_relative_paths_and_normalizes_licence(run, hub):
    command = "hand-bench train dabnet --root ../secret/frames --out 'secret runs\\\\first'"
    edit_record(
        run, training=[Training(command=command, dataset="directory", samples=8, minutes=1, hardware="CPU")]
    )
    push_model(run, ADDRESS, licence="CC BY-NC 4.0")
    files = hub.repos["me/hands"].files
    for name in ("README.md", "config.json"):
        assert b"--root ./frames --out ./first" in files[name]
    assert ModelCard(files["README.md"].decode()).data.license == "cc-by-nc-4.0"


def test_error_names_missing_item(pushed):
    with pytest.raises(HandBenchError, match="hf://me/absent: there is no such model"):
        zoo.get("hf://me/absent")
    with pytest.raises(HandBenchError, match="@v9: it has no such revision"):
        zoo.get(f"{ADDRESS}@v9")
    state = safetensors.torch.load(pushed.files["model.safetensors"])
    missing_key, _ = state.popitem()
    weights = safetensors.torch.save(state)
    config = json.loads(pushed.files["config.json"]) | {"sha256": hashlib.sha256(weights).hexdigest()}
    for files, message in (
        ({"model.safetensors": weights, "config.json": json.dumps(config).encode()}, missing_key),
        ({"model.safetensors": None, "pytorch_model.bin": b"pickle"}, "has no model.safetensors"),
        ({"config.json": b'{"model_type": "bert"}'}, "is not a model's record"),
        ({"config.json": None}, "has no config.json"),
    ):
        pushed.change(files)
        with pytest.raises(HandBenchError, match=message):
            zoo.get(ADDRESS)


def test_parse_accepts_address_variants():
    for typed in ("me/a.b", " hf://me/a.b/ ", "https://huggingface.co/me/a.b"):
        assert Repository.parse(typed, "model") == Repository("me/a.b", "model")
    assert Repository.parse("hf://datasets/me/a@refs/pr/1", "dataset").revision == "refs/pr/1"
    for typed, kind in (
        ("hf://me", "model"),
        ("hf://datasets/me/a", "model"),
        ("hf://datasets/a", "dataset"),
    ):
        with pytest.raises(HandBenchError, match="user/repo"):
            Repository.parse(typed, kind)
    with pytest.raises(HandBenchError, match="only one"):
        Repository.parse("hf://me/a@v1", "model", "v2")


def test_published_zoo_loads_without_local_weights(saved, hub, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(pretrained, "WEIGHTS_DIRECTORY", tmp_path)
    for name in ("dabnet.other", "dabnet.synth"):
        shutil.copytree(saved, tmp_path / name)
    hub.add("org/dabnet.synth", {"notes.txt": b"mine"}, private=False)
    assert cli("push", "zoo", "org", "--public")[0] == 1
    assert "org/dabnet.other" not in hub.repos
    del hub.repos["org/dabnet.synth"]
    assert cli("push", "zoo", "org", "--public")[0] == 0
    for name, record in pretrained.load_weight_records().items():
        assert (record.hub.repository, record.hub.commit) == (f"org/{name}", hub.repos[f"org/{name}"].head)
    assert "already" in cli("push", "zoo", "org", "--public")[1]
    (tmp_path / "dabnet.synth/model.safetensors").unlink()
    hub.repos["org/dabnet.synth"].change({"model.safetensors": b"a later commit"})
    monkeypatch.delenv("HF_TOKEN")
    hub.requests.clear()
    assert has_weights_of(zoo.get("dabnet", pretrained=True), saved)
    assert any(path.endswith("/config.json") for _, path in hub.requests), "the Hub counts no download"


def test_every_shipped_set_round_trips_and_its_card_example_runs(hub, cli, tmp_path, monkeypatch):
    shipped = pretrained.load_weight_records()
    monkeypatch.setattr(
        pretrained, "WEIGHTS_DIRECTORY", shutil.copytree(pretrained.WEIGHTS_DIRECTORY, tmp_path / "weights")
    )
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (64, 48)).save("photo.jpg")
    assert cli("push", "zoo", "org", "--public", "--overwrite")[0] == 0
    monkeypatch.delenv("HF_TOKEN")
    for name, record in shipped.items():
        (pretrained.WEIGHTS_DIRECTORY / name / "model.safetensors").unlink()
        local = zoo.get(record.architecture, pretrained=True)
        assert hash_state_dict(local.get_weights()) == record.state_sha256
        card = Repository(f"org/{name}", "model").fetch("README.md").read_text("utf-8")
        example = next(token.content for token in MarkdownIt().parse(card) if token.info == "python")
        exec(example, variables := {})
        assert variables["model"].record.sha256 == record.sha256
        assert variables["model"].network_names == local.network_names
        assert variables["mask"].shape == (48, 64)
