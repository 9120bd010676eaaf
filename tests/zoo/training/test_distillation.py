import pytest
import torch

import zoo
from hand_bench import HandBenchError
from hand_bench.hub.repository import Repository
from zoo.publishing.model_card import build_model_card
from zoo.registry import build_model
from zoo.training.objectives import DistillationObjective
from zoo.training.optimizers import make_optimizers
from zoo.training.recipes import get_recipe

NETWORKS = ["fingerseg", "ddrnet23-slim", "pidnet-s", "fast-scnn", "dabnet", "fc-hardnet70", "fassdnet"]
FLOAT32 = {"precision": "float32"}


def compute_zero_loss(logits, target):
    return 0 * logits.sum()


@pytest.fixture(scope="module")
def teacher():
    return zoo.get("fingerseg", pretrained=True)


@pytest.mark.parametrize("name", NETWORKS)
def test_hint_layers_run_once_in_declared_order(name):
    model, order = build_model(name).eval(), []
    for layer in model.hint_layers:
        model.get_submodule(layer).register_forward_hook(lambda *_, layer=layer: order.append(layer))
    model.coarse_logits(torch.rand(1, 3, 64, 64))
    assert len(order) == 4
    assert tuple(order) == model.hint_layers


@pytest.mark.parametrize("name", NETWORKS)
def test_hint_loss_backpropagates_to_first_layer_at_odd_size(name, teacher):
    student = build_model(name)
    objective = DistillationObjective(student.objective(compute_zero_loss), teacher).train()
    objective(torch.rand(2, 3, 75, 101), torch.zeros(2, 75, 101).long()).backward()
    assert all(projection.weight.grad.any() for projection in objective.projections)
    assert next(student.parameters()).grad.any()


def test_hint_loss_decreases_and_teacher_is_unchanged(make_trainer, teacher):
    torch.manual_seed(0)
    before = {name: tensor.clone() for name, tensor in teacher.state_dict().items()}
    recipe = get_recipe("distil", strong_augmentation=False, **FLOAT32)
    trainer, batches = make_trainer(build_model("fast-scnn"), recipe, teacher=teacher, class_id=255)
    losses = [trainer.run_step(batches, recipe.learning_rate) for _ in range(10)]
    assert losses[-1] < 0.7 * losses[0]
    assert trainer.run_step(batches, 0) == 0  # the hints fade with the rate
    assert all(torch.equal(tensor, before[name]) for name, tensor in teacher.state_dict().items())


def test_distillation_resumes_exactly_with_same_teacher_only(train, frames, tmp_path, stop_at):
    options = {"teacher": "fingerseg", "steps": 3, "checkpoint_seconds": 0, "settings": FLOAT32}
    whole = train(frames, tmp_path / "whole", "fast-scnn", **options)
    stop_at(3)
    with pytest.raises(KeyboardInterrupt):
        train(frames, tmp_path / "stopped", "fast-scnn", **options)
    with pytest.raises(HandBenchError, match="its teacher differs"):
        train(frames, tmp_path / "stopped", "fast-scnn", **options | {"teacher": "pidnet-s"})
    assert train(frames, tmp_path / "stopped", "fast-scnn", **options).record.sha256 == whole.record.sha256
    assert "--teacher fingerseg --recipe distil " in whole.record.training[0].command


def test_student_record_includes_teacher_training_data(train, frames, tmp_path):
    teacher = train(frames, tmp_path / "teacher", "ddrnet23-slim", FLOAT32, init="ddrnet23-slim")
    student = train("synth-parsing", tmp_path / "student", "dabnet", FLOAT32, teacher=tmp_path / "teacher")
    record = student.record
    assert record.trained_on == ["imagenet", "synth-finger", "toy", "synth-parsing"]
    assert record.teachers[0].sha256 == teacher.record.sha256
    assert student.trained_frames == teacher.trained_frames != frozenset()
    assert b"features of teacher, which was trained on" in build_model_card(
        record, Repository("me/it", "model")
    )
    assert not record.from_scratch


def test_unsupported_teacher_or_student_raises_before_writing(train, frames, tmp_path):
    with pytest.raises(HandBenchError, match="tiny cannot learn from a teacher"):
        train(frames, tmp_path / "run", teacher="fingerseg")
    with pytest.raises(HandBenchError, match="msdb-fcn-r18 cannot be a teacher"):
        train(frames, tmp_path / "run", "dabnet", teacher="msdb-fcn-r18")
    with pytest.raises(HandBenchError, match="--teacher cannot be an exported file"):
        train(frames, tmp_path / "run", "dabnet", teacher="fingerseg.onnx")
    assert not list(tmp_path.glob("run/*.*"))


def test_run_never_overwrites_its_teacher(train, frames, teacher, tmp_path):
    saved = zoo.save(teacher, tmp_path / "teacher")
    with pytest.raises(HandBenchError, match="is inside the input"):
        train(frames, tmp_path / "teacher", "dabnet", teacher=tmp_path / "teacher", overwrite=True)
    assert zoo.get(tmp_path / "teacher").record.sha256 == saved.sha256


@pytest.mark.parametrize(("optimiser", "narrow_too"), [("muon", False), ("muon-narrow", True)])
def test_only_muon_narrow_optimizes_hardnet_thin_layers(optimiser, narrow_too):
    model = build_model("fc-hardnet70")
    muon, _ = make_optimizers(model.objective(compute_zero_loss), get_recipe("default", optimiser=optimiser))
    thin = model.encoder[0].layers[0][0].weight
    assert len(thin) == 10
    assert any(weight is thin for group in muon.param_groups for weight in group["params"]) == narrow_too
