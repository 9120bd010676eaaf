"""`zoo.register`, and the three ways in which its callers are found."""

import functools
import json
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import zoo
from hand_bench import HandBenchError
from zoo.checkpoints.history import append_run_to_record
from zoo.plugins import load_installed_plugins, load_plugin
from zoo.record import Training
from zoo.registered import PluginChangedError
from zoo.registry import ARCHITECTURES, BUILT_IN
from zoo.training.transfer import copy_matching_weights

IMAGES = torch.rand(2, 3, 40, 56, generator=torch.Generator().manual_seed(0))
PLUGIN = '''
import torch, zoo

@zoo.register("mynet")
def build(classes):
    """One convolution."""
    return torch.nn.Conv2d(3, classes, 1)
'''


def pointwise(classes):
    return nn.Conv2d(3, classes, 1)


def clear_registered():
    for name in ARCHITECTURES.keys() - BUILT_IN.keys():
        del ARCHITECTURES[name]
    load_installed_plugins.cache_clear()


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """An empty current directory. Whatever a test registers or imports from it is forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    clear_registered()
    yield
    clear_registered()
    for name in ("mynet", "layers", "broken"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("normalisation", "mean", "std"),
    [("imagenet", [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]), ("none", [0] * 3, [1] * 3)],
)
def test_module_gets_input_that_it_declared(normalisation, mean, std):
    zoo.register("mynet", normalisation=normalisation)(pointwise)
    model = zoo.get("mynet", schema="sides")
    x = (IMAGES - torch.tensor(mean)[:, None, None]) / torch.tensor(std)[:, None, None]
    torch.testing.assert_close(model(IMAGES), model.module(x))
    assert zoo.list_models()[-1] == "mynet"


def test_module_that_needs_multiples_of_32_runs_at_any_size_and_stays_aligned():
    class Blocks(nn.Module):
        def __init__(self, classes):
            super().__init__()

        def forward(self, x):
            return {"out": F.pixel_shuffle(F.pixel_unshuffle(x, 32), 32)}

    zoo.register("mynet", normalisation="none")(Blocks)
    torch.testing.assert_close(zoo.get("mynet", schema="sides")(IMAGES), IMAGES)


def test_coarse_logits_keep_their_stride_and_trace_at_every_size():
    pytest.importorskip("onnxscript")
    from zoo.export.tracing import trace_network

    zoo.register("mynet")(lambda classes: nn.Conv2d(3, classes, 4, stride=4))
    model = zoo.get("mynet")
    torch.testing.assert_close(model.coarse_logits(IMAGES), model.module(model.normalise(IMAGES)))
    assert model.coarse_logits(IMAGES[..., :37, :50]).shape == (2, 14, 10, 13)
    assert model.count_gflops((37, 50)) > 0
    trace_network(model)  # raises unless the graph agrees with torch at three sizes


def test_tied_weights_and_large_integer_buffers_survive_saving():
    @zoo.register("mynet")
    def build(classes):
        tied = nn.Conv2d(3, 3, 1)
        tied.register_buffer("positions", torch.arange(128 * 128).view(128, 128))
        return nn.Sequential(tied, tied, pointwise(classes))

    model = zoo.get("mynet")
    assert zoo.save(model, "run", int8=True).architecture == "mynet"
    loaded = zoo.get("run")
    assert torch.equal(loaded(IMAGES), model(IMAGES))
    assert torch.equal(loaded.module[0].positions, model.module[0].positions)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_tensors_of_another_precision_run_and_keep_their_record(dtype):
    zoo.register("mynet")(lambda classes: pointwise(classes).to(dtype))
    record = zoo.save(zoo.get("mynet"), "run")
    assert zoo.get("run").current_record() == record
    assert zoo.get("run")(IMAGES).dtype == torch.float32


def test_buffer_of_integers_follows_its_classes_into_another_schema():
    @zoo.register("mynet")
    def build(classes):
        module = pointwise(classes)
        module.register_buffer("counts", torch.zeros(classes, dtype=torch.long))
        return module

    source, model = zoo.get("mynet", schema="hand"), zoo.get("mynet", schema="sides")
    source.module.counts += torch.tensor([5, 7])
    copy_matching_weights(model, source)
    assert model.module.counts.tolist() == [5, 7, 7]


def test_partial_is_described_by_its_function():
    def build(classes, side):
        """One convolution."""
        return nn.Conv2d(3, classes, side)

    zoo.register("mynet")(functools.partial(build, side=3))
    assert ARCHITECTURES["mynet"].description == "One convolution"


def test_frozen_layers_stay_frozen_and_classifier_is_found():
    zoo.register("mynet")(lambda n: nn.Sequential(nn.Conv2d(3, 3, 1).requires_grad_(False), pointwise(n)))
    model = zoo.get("mynet", schema="sides")
    assert [weight.requires_grad for weight in model.objective(None).parameters()] == [False] * 2 + [True] * 2
    assert model.class_axes() == {"module.1.weight": [0], "module.1.bias": [0]}


@pytest.mark.parametrize(
    ("loads", "declared", "trained_on"),
    [(False, None, ["toy"]), (True, "imagenet", ["imagenet", "toy"]), (True, None, ["unrecorded", "toy"])],
)
def test_builder_that_loads_weights_never_counts_as_from_scratch(loads, declared, trained_on):
    published = nn.Conv2d(3, 16, 3).state_dict()

    @zoo.register("mynet", pretraining=declared)
    def build(classes):
        module = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.Conv2d(16, classes, 1))
        if loads:
            module[0].load_state_dict(published)
        return module

    run = Training(command="", dataset="toy", samples=0, minutes=0, hardware="a CPU")
    record = append_run_to_record(zoo.get("mynet"), "run", run, parent=None, backbone=False)
    assert record.trained_on == trained_on
    assert record.from_scratch == (not loads)


def test_duplicate_name_needs_overwrite():
    zoo.register("mynet")(pointwise)
    zoo.register("mynet")(pointwise)
    with pytest.raises(HandBenchError, match="already registered"):
        zoo.register("mynet")(lambda classes: nn.Conv2d(3, classes, 3))
    assert zoo.get("mynet").module.kernel_size == (1, 1)
    zoo.register("mynet", overwrite=True)(lambda classes: nn.Conv2d(3, classes, 3))
    assert zoo.get("mynet").module.kernel_size == (3, 3)
    for name in ("fingerseg", "FingerSeg", "pidnet"):
        with pytest.raises(HandBenchError, match="built-in"):
            zoo.register(name, overwrite=True)


@pytest.mark.parametrize("name", ["", "my.net", "runs/mine", "a:b", "my net", pointwise])
def test_invalid_name_raises(name):
    with pytest.raises(HandBenchError, match="needs a name"):
        zoo.register(name)


def test_invalid_builder_raises():
    with pytest.raises(HandBenchError, match="function that builds"):
        zoo.register("mynet")(pointwise(14))
    zoo.register("forgetful")(lambda classes: None)
    with pytest.raises(HandBenchError, match="returned NoneType"):
        zoo.get("forgetful")
    zoo.register("fixed")(lambda classes: pointwise(21))
    with pytest.raises(HandBenchError, match="needs logits of 2 x 14"):
        zoo.get("fixed")(IMAGES)
    with pytest.raises(HandBenchError, match=r"@zoo\.register"):
        zoo.save(pointwise(14), "run")


@pytest.mark.parametrize(
    ("file", "typed"),
    [
        ("mynet.py", "mynet.py"),
        ("mynet.py", "mynet"),
        ("my nets/my-net.py", "my nets/my-net.py"),
        ("json.py", "./json.py"),
    ],
)
def test_plugin_is_file_or_module_and_runs_once(file, typed, tmp_path, cli):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("import layers" + PLUGIN)
    (tmp_path / file).with_name("layers.py").touch()
    status, out, err = cli("models", "--json", "--plugin", typed, "--plugin", tmp_path / file)
    assert status == 0, err
    assert {"name": "mynet", "description": "One convolution"}.items() <= json.loads(out)[-1].items()
    assert sys.modules["json"] is json


def test_missing_plugin_is_named_and_broken_one_shows_its_own_error(tmp_path):
    for typed in ("absent.py", "absent", "absent.models", "some/directory"):
        with pytest.raises(HandBenchError, match=typed):
            load_plugin(typed)
    (tmp_path / "broken.py").write_text("import absent_library")
    with pytest.raises(ModuleNotFoundError, match="absent_library"):
        load_plugin("broken")


def test_installed_packages_register_through_entry_point(tmp_path):
    (tmp_path / "mynet.py").write_text(PLUGIN)
    (tmp_path / "broken.py").write_text("1 / 0")
    info = tmp_path / "mynet-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: mynet\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[hand_bench.models]\nbroken = broken\nmynet = mynet\n")
    sys.path.append(str(tmp_path))
    with pytest.warns(UserWarning, match="broken did not load"):
        assert zoo.get("mynet").architecture == "mynet"


@pytest.mark.parametrize("named", ["mynet", "mynet.py", "mynet:build"])
def test_record_never_causes_import(named, tmp_path):
    zoo.register("other")(pointwise)
    record = zoo.save(zoo.get("other"), "run").replace(architecture=named)
    (tmp_path / "run/config.json").write_text(record.to_json())
    for directory in (tmp_path, tmp_path / "run"):
        (directory / "mynet.py").write_text(PLUGIN)
        sys.path.append(str(directory))
    with pytest.raises(HandBenchError, match=f"no architecture '{named}'.*--plugin"):
        zoo.get("run")
    assert "mynet" not in sys.modules


class Scaled(nn.Conv2d):
    """Its `forward` can change while its layers stay the same."""

    transform = staticmethod(lambda x, convolve: convolve(x))

    def __init__(self, classes):
        super().__init__(3, classes, 3, padding=1)

    def forward(self, x):
        return self.transform(x, super().forward)


@pytest.mark.parametrize(
    "transform",
    [
        lambda x, convolve: -convolve(x),
        lambda x, convolve: convolve(x.flip(1)),
        lambda x, convolve: convolve(x).flip(3),
        lambda x, convolve: convolve(x) + 0.1 * (torch.arange(14) == 5)[:, None, None],
        lambda x, convolve: convolve(x)[..., ::2, ::2],
    ],
)
def test_changed_forward_is_rejected_on_load(transform, monkeypatch):
    zoo.register("mynet")(Scaled)
    zoo.save(zoo.get("mynet"), "run")
    monkeypatch.setattr(Scaled, "transform", staticmethod(transform))
    with pytest.raises(PluginChangedError, match="code of mynet has changed since run"):
        zoo.get("run")


def test_refactored_forward_still_loads(monkeypatch):
    zoo.register("mynet")(Scaled)
    record = zoo.save(zoo.get("mynet").train().double(), "run")
    monkeypatch.setattr(Scaled, "transform", staticmethod(lambda x, convolve: 3 * convolve(x) / 3))
    assert record.signature
    assert zoo.get("run").current_record() == record


@pytest.mark.parametrize(
    "wrap",
    [
        torch.compile,
        nn.DataParallel,
        lambda module: nn.DataParallel(torch.compile(module)),
        lambda module: nn.Sequential(*map(torch.compile, module)),
    ],
)
def test_weights_load_with_and_without_compile(wrap):
    def build(classes):
        return nn.Sequential(pointwise(3), pointwise(classes))

    for saved_with, loaded_with in ((wrap, lambda module: module), (lambda module: module, wrap)):
        zoo.register("mynet", overwrite=True)(lambda classes, wrap=saved_with: wrap(build(classes)))
        model = zoo.get("mynet")
        record = zoo.save(model, "run", overwrite=True)
        zoo.register("mynet", overwrite=True)(lambda classes, wrap=loaded_with: wrap(build(classes)))
        loaded = zoo.get("run")
        assert record.signature
        assert loaded.current_record() == record
        assert all(map(torch.equal, loaded.parameters(), model.parameters()))


def test_integer_parameter_stays_frozen():
    module = pointwise(14)
    module.steps = nn.Parameter(torch.ones(1, dtype=torch.long), requires_grad=False)
    zoo.register("mynet")(lambda classes: module)
    model = zoo.get("mynet")
    assert [weight.requires_grad for weight in model.objective(None).parameters()] == [True, True, False]


def test_lazy_layers_are_initialized():
    zoo.register("mynet")(lambda classes: nn.Sequential(nn.LazyConv2d(classes, 1), nn.LazyBatchNorm2d()))
    zoo.save(model := zoo.get("mynet"), "run")
    assert torch.equal(zoo.get("run")(IMAGES), model(IMAGES))


class WithExtraState(nn.Conv2d):
    def get_extra_state(self):
        return {"version": 1}


@pytest.mark.parametrize(
    ("builder", "message"),
    [
        (lambda: pointwise(14), "only the class count"),
        (lambda classes: pointwise(classes).requires_grad_(False), "no parameter with requires_grad"),
        (lambda classes: nn.Conv2d(1, classes, 1), r"failed on an input of shape \(2, 3, 64, 64\): Runtime"),
        (lambda classes: pointwise(classes).to("meta"), "outside the meta device"),
        (lambda classes: WithExtraState(3, classes, 1), "'_extra_state' in its state dict"),
    ],
)
def test_unusable_module_is_rejected_in_one_line(builder, message):
    zoo.register("mynet")(builder)
    with pytest.raises(HandBenchError, match=message) as raised:
        zoo.get("mynet").objective(None)(IMAGES, None)
    assert "\n" not in str(raised.value)
