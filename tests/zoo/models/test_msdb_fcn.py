import pytest
import torch

from hand_bench.errors import HandBenchError
from hand_bench.evaluation.cost import count_gflops, count_params
from hand_bench.schemas import Schema, get_schema
from zoo.losses import cross_entropy
from zoo.models.layers.blocks import resize
from zoo.models.layers.hand_boxes import HandBoxes
from zoo.models.msdb_fcn import group_mask_classes
from zoo.registry import build_model


def criterion(logits, target):
    return cross_entropy(resize(logits, target.shape[1:]), target)


def make_target(hands):
    target = torch.zeros(2, 40, 56, dtype=torch.long)
    if hands > 0:
        target[:, 5:20, 5:20] = 4
    if hands > 1:
        target[:, 15:35, 30:50] = 20
    return target


@pytest.fixture
def model():
    torch.manual_seed(0)
    return build_model("msdb-fcn-r18")


def test_box_is_square_about_hand_that_ignores_stray_pixels():
    masks = torch.zeros(1, 2, 100, 150, dtype=torch.bool)
    masks[0, 0, 10:30, 40:70] = masks[0, 0, 99, 149] = masks[0, 1, 0, :3] = True
    boxes = HandBoxes.from_masks(masks, (200, 300))
    assert (boxes.x[0, 0], boxes.y[0, 0], boxes.side[0, 0]) == (110, 40, 75)
    assert boxes.present.tolist() == [[True, False]]


def test_crop_then_paste_restores_two_overlapping_hands_and_leaves_rest():
    masks = torch.zeros(2, 2, 80, 120, dtype=torch.bool)
    masks[0, 0, 20:50, 20:50] = masks[0, 1, 30:60, 45:75] = masks[1, 1, 30:60, 70:100] = True
    ramps = torch.stack(torch.meshgrid(torch.arange(80.0), torch.arange(120.0), indexing="ij"))
    ramps = torch.stack([ramps, ramps + 100])
    boxes = HandBoxes.from_masks(masks, (80, 120))
    pasted = boxes.paste(boxes.crop(ramps, 60), torch.full_like(ramps, -1))
    hands = masks.any(1, True).expand_as(ramps)
    # The outermost half cell of a crop, 0.3 pixels here, repeats its neighbour.
    torch.testing.assert_close(pasted[hands], ramps[hands], atol=0.3, rtol=0)
    assert (pasted[0, :, :, 80:] == -1).all()
    assert (pasted[1, :, :, :65] == -1).all()


@pytest.mark.parametrize("hands", [0, 1, 2])
def test_trains_on_any_number_of_hands(model, hands):
    model.objective(criterion).train()(torch.rand(2, 3, 40, 56), make_target(hands)).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert model.parsing.head[-1].weight.grad.any() == (hands > 0)


@torch.no_grad()
def test_cost_is_same_with_hand_or_none_and_no_hand_means_background(model):
    costs = []
    for bias in ([0, 50, 0], [50, 0, 0]):
        model.mask.classifier.bias.copy_(torch.tensor(bias))
        costs.append(count_gflops(model, (32, 32)))
    assert costs[0] == costs[1]
    logits = model.eval()(torch.rand(1, 3, 32, 32))
    assert not logits.argmax(1).any()
    torch.testing.assert_close(logits.exp().sum(1), torch.ones(1, 32, 32))


@torch.no_grad()
def test_evaluation_never_sees_true_boxes(model):
    seen, images = [], torch.rand(2, 3, 40, 56)
    objective = model.objective(lambda logits, target: seen.append(logits) or logits.sum()).eval()
    objective(images, make_target(2))
    assert torch.equal(seen[0], model.coarse_logits(images))


def test_each_stage_trains_its_own_branch_and_backbone(model):
    for stage, branches in (("mask", {"mask"}), ("parsing", {"parsing"}), ("all", {"mask", "parsing"})):
        model.zero_grad()
        model.objective(criterion, stage).train()(torch.rand(2, 3, 40, 56), make_target(2)).backward()
        assert all((p.grad is not None) == p.requires_grad for p in model.parameters())
        trained = {key.split(".")[0] for key, p in model.named_parameters() if p.requires_grad}
        assert trained == {"backbone", *branches}


def test_mixed_precision_gives_gradients_of_float32(model):
    images, target = torch.rand(2, 3, 20, 28), make_target(2)[:, ::2, ::2]
    objective, gradients = model.objective(criterion).train(), []
    for layer in objective.modules():  # the statistics of so few values would amplify the rounding
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.eval()
    for mixed in (False, True):
        torch.manual_seed(0)
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            loss = objective(images, target)
        gradients.append(torch.autograd.grad(loss, list(model.parameters())))
    for (name, _), exact, rounded in zip(model.named_parameters(), *gradients, strict=True):
        if exact.ndim > 1 and exact.any():
            assert (rounded - exact).norm() < 0.5 * exact.norm(), name


@pytest.mark.parametrize(
    "options", [{"mask_branch": False}, {"upsampling": "bilinear"}, {"upsampling": "deconvolution"}]
)
def test_ablations_drop_layers_and_train_rest(model, options):
    ablated = build_model("msdb-fcn-r18", **options)
    assert count_params(ablated) < count_params(model)
    ablated.objective(criterion).train()(torch.rand(2, 3, 40, 56), make_target(2)).backward()
    assert all(parameter.grad is not None for parameter in ablated.parameters())


@pytest.mark.parametrize(
    ("schema", "others", "hands"),
    [
        ("parsing", [[0]], [list(range(1, 17)), list(range(17, 33))]),
        ("finger", [[0], [1]], [list(range(2, 8)), list(range(8, 14))]),
        ("hand", [[0]], [[1]]),
        (Schema("own", ["Thumb R", "bg", "glove", "l-thumb"]), [[1], [2]], [[3], [0]]),
        (Schema("own", ["bg", "glove", "l-thumb"], hand_classes=["glove", "l-thumb"]), [[0]], [[2], [1]]),
        (Schema("own", ["background", "rhand", "lhand"]), [[0]], [[2], [1]]),
    ],
)
@torch.no_grad()
def test_mask_classes_follow_schema(schema, others, hands):
    schema = get_schema(schema)
    assert group_mask_classes(schema) == (others, hands)
    assert build_model("msdb-fcn-r18", schema).eval()(torch.rand(1, 3, 9, 9)).shape == (1, len(schema), 9, 9)


def test_schema_without_hand_classes_is_rejected():
    with pytest.raises(HandBenchError, match="Set its hand_classes"):
        build_model("msdb-fcn-r18", Schema("own", ["table", "glove", "cup"]))
