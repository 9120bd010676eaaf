import errno
import functools
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch import nn

import hand_bench
import zoo
from hand_bench import HandBenchError
from hand_bench.io.files import lock_directory
from zoo.registered import PluginChangedError
from zoo.registry import ARCHITECTURES
from zoo.training import loop
from zoo.training.run_directory import check_equal_budget_run
from zoo.training.sources import base


def test_run_learns_and_its_directory_loads_as_a_model(train, frames, blocks, make_dataset, tmp_path):
    settings = {"zoom_batch_size": 0, "batch_size": 4, "learning_rate": 0.01, "strong_augmentation": False}
    train(frames, tmp_path, settings=settings, steps=60, validations=2)
    model = zoo.get(tmp_path)
    unseen = make_dataset({f"new{i}": blocks(100 + i, classes=2) for i in range(4)}, "hand")
    result = hand_bench.evaluate(model, unseen)
    assert result.hand_miou > 0.7
    assert (result.trained_on, result.size, model.record.samples) == (["toy"], (64, 64), 240)
    metrics = pd.read_csv(tmp_path / "metrics.csv")
    assert metrics.dropna(subset="val_miou")["step"].tolist() == [30, 60]
    assert metrics["val_miou"].iloc[-1] == pytest.approx(model.record.scores["toy val"], abs=1e-5)
    assert {"curves.png", "samples.jpg"} <= {path.name for path in tmp_path.iterdir()}
    assert json.loads((tmp_path / "run.json").read_text())["recipe"]["learning_rate"] == 0.01


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("fast-scnn", {"frozen_norm": 0.8}),
        ("tiny", {}),
        ("msdb-fcn-r18", {"optimiser": "sgd", "mask_stage": 0.25, "imagenet": False, "zoom_batch_size": 0}),
    ],
)
def test_interrupted_run_resumes_to_identical_weights(
    train, stop_at, frames, tmp_path, monkeypatch, architecture, settings
):
    options = {"architecture": architecture, "settings": settings, "steps": 4}
    frames = "synth-finger" if architecture == "tiny" else frames
    monkeypatch.setattr(loop, "_MIN_STEPS_BEFORE_FROZEN_NORMS", 1)
    whole = train(frames, tmp_path / "whole", **options)
    steps = stop_at(3)
    with pytest.raises(KeyboardInterrupt):
        train(frames, tmp_path / "stopped", checkpoint_seconds=0, **options)
    assert zoo.get(tmp_path / "stopped").record.samples == whole.record.samples / 2
    resumed = train(
        frames, tmp_path / "stopped", overwrite=True, workers=int(architecture == "fast-scnn"), **options
    )
    assert resumed.record.sha256 == whole.record.sha256
    assert len(steps) == 5


def test_resume_requires_identical_settings_and_data(train, frames, tmp_path):
    first = train(frames, tmp_path)
    assert train(frames, tmp_path).record == first.record
    assert train(frames, tmp_path, validations=3).record == first.record
    for changes, message in (({"seed": 1}, "seed was 0, not 1"), ({"steps": 3}, "steps was 2, not 3")):
        with pytest.raises(HandBenchError, match=message):
            train(frames, tmp_path, **changes)
    with pytest.raises(HandBenchError, match="frames was 12, not 8"):
        train(frames.select(range(8)), tmp_path)
    assert zoo.get(tmp_path).record == first.record
    assert train(frames, tmp_path, seed=1, validations=1, overwrite=True).record.sha256 != first.record.sha256
    assert json.loads((tmp_path / "run.json").read_text())["data"]["frames"] == 11


@pytest.mark.parametrize(
    ("width", "activation", "normalisation"),
    [(16, nn.ReLU, "imagenet"), (8, nn.Tanh, "imagenet"), (8, nn.ReLU, "none")],
)
def test_edited_layers_prevent_resume(train, tiny, frames, tmp_path, width, activation, normalisation):
    def register(width, activation, normalisation):
        zoo.register(tiny, normalisation=normalisation, overwrite=True)(
            lambda classes: nn.Sequential(nn.Conv2d(3, width, 1), activation(), nn.Conv2d(width, classes, 1))
        )

    register(8, nn.ReLU, "imagenet")
    first = train(frames, tmp_path).record
    register(8, nn.ReLU, "imagenet")
    assert train(frames, tmp_path).record == first
    register(width, activation, normalisation)
    with pytest.raises(HandBenchError, match="its network differs"):
        train(frames, tmp_path)
    assert train(frames, tmp_path, overwrite=True).record.sha256 != first.sha256


def test_edited_forward_prevents_resume(train, tiny, frames, tmp_path):
    class Network(nn.Conv2d):
        sign = 1

        def forward(self, x):
            return self.sign * super().forward(x)

    zoo.register(tiny, overwrite=True)(lambda classes: Network(3, classes, 1))
    first = train(frames, tmp_path).record
    Network.sign = -1
    with pytest.raises(PluginChangedError):
        train(frames, tmp_path)
    assert train(frames, tmp_path, overwrite=True).record.sha256 != first.sha256


def test_overwrite_keeps_the_old_run_until_the_first_checkpoint(train, frames, stop_at, tmp_path):
    def read_files():
        return {path.name: path.read_bytes() for path in (tmp_path / "run").iterdir()}

    train(frames, tmp_path / "run", validations=1)
    expected = read_files()
    (tmp_path / "backbone.safetensors").write_text("damaged")
    with pytest.raises(HandBenchError, match="backbone"):
        train(
            frames,
            tmp_path / "run",
            "msdb-fcn-r18",
            backbone_file=tmp_path / "backbone.safetensors",
            overwrite=True,
        )
    stop_at(1)
    with pytest.raises(KeyboardInterrupt):
        train(frames, tmp_path / "run", seed=1, overwrite=True)
    assert read_files() == expected


def test_output_inside_the_dataset_is_rejected(train, root):
    with pytest.raises(HandBenchError, match="is inside the input"):
        train("folder", root / "run", root=root, schema="hand")


def test_locked_metrics_file_does_not_end_the_run(train, frames, tmp_path, monkeypatch, capsys):
    replace = Path.replace

    def replace_unless_locked(path, target):
        if Path(target).name == "metrics.csv":
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_unless_locked)
        assert train(frames, tmp_path, checkpoint_seconds=0).record.samples == 8
    assert "locked by another program" in " ".join(capsys.readouterr().err.split())
    train(frames, tmp_path)
    assert pd.read_csv(tmp_path / "metrics.csv")["step"].tolist() == [1, 2]


def test_equal_budget_check_names_changed_fields(train, tiny, tmp_path):
    train("synth-finger", tmp_path)
    with pytest.raises(HandBenchError, match="batch_size was 2, not 8"):
        check_equal_budget_run(tmp_path)
    zoo.train(tiny, "synth-finger", tmp_path, steps=1, validations=0, workers=0, overwrite=True)
    check_equal_budget_run(tmp_path)


class UnusualNetwork(nn.Module):
    """It has 0-D, 3-D and 5-D weights, a sparse gradient and a weight that cannot be deep-copied."""

    def __init__(self, classes):
        super().__init__()
        self.gain, self.table = nn.Parameter(torch.ones(())), nn.Embedding(8, 8, sparse=True)
        self.volume, self.line = nn.Conv3d(3, 8, (1, 3, 3)), nn.Conv1d(8, 8, 1)
        self.head = nn.utils.spectral_norm(nn.Conv2d(8, classes, 1))

    def forward(self, x):
        x = self.volume(x[:, :, None])[:, :, 0] + self.table(torch.tensor(1))[:, None, None]
        return self.gain * self.head(self.line(x.flatten(2)).reshape(x.shape))


@pytest.mark.parametrize("channels_last", [False, True])
def test_plugin_with_unusual_weights_trains(train, tiny, frames, tmp_path, channels_last):
    zoo.register(tiny, overwrite=True)(UnusualNetwork)
    model = train(frames, tmp_path, settings={"channels_last": channels_last, "clip_norm": 1})
    assert model.module.gain.item() != 1


def test_plugin_without_gradient_is_rejected_in_one_sentence(train, tiny, frames, tmp_path):
    class Network(nn.Conv2d):
        def forward(self, x):
            return super().forward(x).detach()

    zoo.register(tiny, overwrite=True)(lambda classes: Network(3, classes, 1))
    with pytest.raises(HandBenchError, match=r"^tiny cannot be trained.*does not require grad.*$"):
        train(frames, tmp_path)


UNGUARDED_SCRIPT = """
import sys, torch, zoo
zoo.register("small")(lambda classes: torch.nn.Conv2d(3, classes, 1))
try:
    zoo.train("small", "folder", sys.argv[2], root=sys.argv[1], schema="hand", steps=1, workers=1)
except Exception as error:
    sys.exit(str(error))
"""


def test_missing_main_guard_is_named_without_a_traceback(root, tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    command = [sys.executable, tmp_path / "script.py", root, tmp_path / "run"]
    stderr = subprocess.run(command, capture_output=True, text=True, timeout=300).stderr
    assert stderr.endswith('`if __name__ == "__main__":`, or pass workers=0.\n')
    assert "Traceback" not in stderr


@pytest.mark.filterwarnings("ignore:.*use of fork")
@pytest.mark.skipif(sys.platform != "linux", reason="limits shared memory through the file size limit")
def test_small_shared_memory_is_named(train, frames, tmp_path, monkeypatch):
    import resource

    loader = functools.partial(base.DataLoader, multiprocessing_context="fork")
    monkeypatch.setattr(base, "DataLoader", loader)
    limits = resource.RLIMIT_FSIZE, (1000, 1000)
    monkeypatch.setattr(base, "_disable_opencv_threads", lambda _: resource.setrlimit(*limits))
    with pytest.raises(HandBenchError, match=r"--workers 0.*--shm-size"):
        train(frames, tmp_path, workers=1)


def test_added_mirror_pairs_prevent_resume(train, blocks, make_dataset, tmp_path):
    def frames(**pairs):
        schema = hand_bench.Schema("manos", ["fondo", "izquierda", "derecha"], **pairs)
        return make_dataset({str(i): blocks(i, classes=3) for i in range(4)}, schema, "train")

    unmirrored = train(frames(), tmp_path).record
    paired = frames(mirror_pairs=[["izquierda", "derecha"]])
    with pytest.raises(HandBenchError, match="mirror_pairs"):
        train(paired, tmp_path)
    assert train(paired, tmp_path, overwrite=True).record.sha256 != unmirrored.sha256


FORMAT_1_RECIPE = """steps batch_size zoom_batch_size zoom resolution stretch crop min_scale max_scale
rotation flip brightness channel_shift contrast reuse loss alpha gamma dice loss_stride optimiser
learning_rate momentum weight_decay schedule imagenet mask_stage frozen_norm"""


@pytest.mark.parametrize("rendered", [True, False])
def test_format_1_run_resumes_with_its_stored_defaults(train, stop_at, frames, tmp_path, rendered):
    frames, then = "synth-finger" if rendered else frames, {"render_version": 1, "hold_out": 0.1}
    then |= {"optimiser": "muon", "strong_augmentation": False}
    whole = train(frames, tmp_path / "whole", settings=then, steps=3)
    stop_at(2)
    with pytest.raises(KeyboardInterrupt):
        train(frames, tmp_path / "old", settings=then, steps=3, checkpoint_seconds=0)
    settings = json.loads((tmp_path / "old/run.json").read_text())
    settings |= {"format": 1, "recipe": {name: settings["recipe"][name] for name in FORMAT_1_RECIPE.split()}}
    del settings["precision"]
    (tmp_path / "old/run.json").write_text(json.dumps(settings))
    resumed = train(frames, tmp_path / "old", steps=3).record
    assert resumed.sha256 == whole.record.sha256
    assert resumed.training[-1].render_version == (1 if rendered else None)


def test_unrelated_files_are_not_replaced(train, frames, tmp_path):
    (tmp_path / "config.json").write_text("mine")
    with pytest.raises(HandBenchError, match=r"config\.json exists"):
        train(frames, tmp_path)
    assert (tmp_path / "config.json").read_text() == "mine"


def test_locked_run_directory_raises(train, frames, tmp_path):
    with lock_directory(tmp_path), pytest.raises(HandBenchError, match="Another process"):
        train(frames, tmp_path)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_full_disk_raises_enospc_and_run_resumes(train, stop_at, frames, tmp_path, monkeypatch):
    steps = stop_at(2)
    with pytest.raises(KeyboardInterrupt):
        train(frames, tmp_path, checkpoint_seconds=0)
    write_bytes = Path.write_bytes

    def write_to_full_disk(path, data):
        return write_bytes(Path("/dev/full") if path.suffix == ".pt" else path, data)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_to_full_disk)
        with pytest.raises(OSError, match=r"No space left.*checkpoint\.pt") as caught:
            train(frames, tmp_path)
    assert caught.value.errno == errno.ENOSPC
    assert train(frames, tmp_path).record.samples == 8
    assert len(steps) == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--split", "test"], "is for scoring"),
        (["--set", "learning-rat=1"], "Did you mean 'learning_rate'"),
        (["--set", "batch_size=0"], "batch_size"),
        (["--set", "flip"], "NAME=VALUE"),
        (["--set", "precision=tf32", "--device", "cpu"], "needs a CUDA GPU"),
        (["--steps", 1, "--minutes", 1], "not both"),
        (["--recipe", "msdb"], "Did you mean 'msdb-fcn'"),
        (["--device", "abacus"], "cannot be used"),
    ],
)
def test_invalid_arguments_create_no_run_directory(cli, root, tmp_path, arguments, message):
    dataset = ["--dataset", "folder", "--root", root, "--schema", "hand"]
    if "test" in arguments:
        (root / "train").rename(root / "test")
    status, _, err = cli("train", "dabnet", *dataset, "--out", tmp_path / "run", *arguments)
    assert status == 1
    assert message in err
    assert not (tmp_path / "run").exists()


def test_model_object_as_architecture_raises_with_valid_hint(train, tiny, frames, tmp_path):
    with pytest.raises(HandBenchError, match=r'@zoo\.register\("mynet"\)'):
        zoo.train(torch.nn.Conv2d(3, 2, 1), frames, tmp_path / "run")
    model = zoo.get(tiny, schema="hand")
    with pytest.raises(HandBenchError, match=r"zoo\.save\(model, 'start'\), then zoo\.train\('tiny'"):
        zoo.train(model, frames, tmp_path / "run")
    zoo.save(model, tmp_path / "start")
    assert train(frames, tmp_path / "run", init=tmp_path / "start").record.unknown_start


def test_masks_without_foreground_raise(train, blocks, make_dataset, tmp_path):
    frames = make_dataset({str(i): 255 * blocks(i, classes=2) for i in range(4)}, "hand", "train")
    with pytest.raises(HandBenchError, match="No foreground"):
        train(frames, tmp_path)


PLUGIN = """
import zoo
from torch import nn

class Awkward(nn.Module):
    '''It has a layer that never runs, and a view that channels-last features do not allow.'''

    def __init__(self, classes):
        super().__init__()
        self.first, self.last = nn.Conv2d(3, 8, 3, 2, 1), nn.Conv2d(8, classes, 1)
        self.unused = nn.Linear(2, 2)

    def forward(self, x):
        x = self.first(x)
        return self.last(x - x.view(len(x), -1).mean(1)[:, None, None, None])

zoo.register("awkward")(Awkward)
"""

TWO_PROCESSES = """
import multiprocessing
import os
import sys

if __name__ == "__main__":
    import torch
    import hand_bench, zoo
    from hand_bench.runtime.distributed import gather_results
    from zoo.plugins import load_plugin
    from zoo.training.trainer import Trainer

    root, out, plugin = sys.argv[1:]
    load_plugin(plugin)
    multiprocessing.set_start_method("spawn")
    step = Trainer.run_step

    def checked_step(self, batches, rate):
        loss = step(self, batches, rate)
        local = batches[0][0], torch.cat([p.detach().flatten() for p in self.objective.parameters()])
        first, second = gather_results(lambda: local)
        assert not torch.equal(first[0], second[0]) and torch.equal(first[1], second[1])
        return loss

    Trainer.run_step = checked_step
    data = {"root": root, "schema": "hand"}
    small = {"batch_size": 2, "zoom_batch_size": 2, "resolution": 64, "zoom": 32}
    options = {"steps": 2, "settings": small, "overwrite": True, "validations": 1, **data}
    zoo.train("fast-scnn", "folder", out, workers=0, **options)
    zoo.train("awkward", "folder", out, workers=2 * (os.environ["RANK"] == "0"), **options)
    model = zoo.train("awkward", "folder", out + "-tuned", workers=0, init=out, **options)
    options = {"split": "train", "allow_training_frames": True, "distributed": True, **data}
    result = hand_bench.evaluate(model, "folder", **options)
    if os.environ["RANK"] == "0":
        result.save(out + "/result.json")
"""


def test_two_processes_share_weights_and_match_single_process_score(cli, root, small_arguments, tmp_path):
    """Also with a registered module, and with loader workers that are spawned."""
    (tmp_path / "script.py").write_text(TWO_PROCESSES)
    (tmp_path / "awkward_net.py").write_text(PLUGIN)
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", tmp_path / "script.py"]
    plugin = tmp_path / "awkward_net.py"
    run = subprocess.run([*launch, root, tmp_path / "run", plugin], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    try:
        arguments = [
            "--dataset",
            "folder",
            "--root",
            root,
            "--schema",
            "hand",
            "--steps",
            2,
            *small_arguments,
        ]
        status, _, err = cli("train", "awkward", "--plugin", plugin, *arguments, "--out", tmp_path / "run")
        assert status == 0, err
        assert "Already finished" in err
        model = zoo.get(tmp_path / "run-tuned")
    finally:
        ARCHITECTURES.pop("awkward", None)
    shared = hand_bench.Result.load(tmp_path / "run/result.json")
    options = {"root": root, "schema": "hand", "split": "train", "allow_training_frames": True}
    alone = hand_bench.evaluate(model, "folder", **options)
    assert (shared.confusion, shared.digest, shared.samples) == (alone.confusion, alone.digest, 12)
    assert model.record.training[0].samples == 8
