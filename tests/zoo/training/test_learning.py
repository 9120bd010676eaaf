import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import zoo
from hand_bench import HandBenchError, Schema, get_schema
from zoo.losses import dice
from zoo.models.layers.blocks import conv
from zoo.training.objectives import align_to_target, make_criterion
from zoo.training.optimizers import Muon, make_optimizers, orthogonalize
from zoo.training.recipes import RECIPES, get_recipe
from zoo.training.transfer import copy_matching_weights


@pytest.mark.parametrize("shape", [(32, 288), (200, 40)])
def test_muon_keeps_singular_vectors_and_equalizes_singular_values(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    matrix = left * torch.logspace(-6, -4.5, min(shape)) @ right
    sizes = left.T @ orthogonalize([matrix])[0] @ right.T / max(shape) ** 0.5
    assert 0.6 < sizes.diagonal().min() < sizes.diagonal().max() < 1.25
    assert (sizes - sizes.diagonal().diag()).abs().max() < 0.01


@pytest.mark.parametrize("shape", [(64, 64), (256, 64)])
def test_muon_in_bfloat16_does_not_amplify_rounding(shape):
    """A few directions dominate a real gradient, which leaves the others near the rounding error."""
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    matrix = left * torch.arange(1.0, 65) ** -1.5 @ right
    (expected,) = orthogonalize([matrix])
    with torch.autocast("cpu", torch.bfloat16):
        (mixed,) = orthogonalize([matrix])
    assert (mixed - expected).norm() < 0.1 * expected.norm()


def test_batched_muon_equals_per_weight_muon():
    torch.manual_seed(0)
    shapes = [(32, 8, 3, 3), (64, 32), (32, 8, 3, 3), (32, 72), (32, 32, 1, 1), (40, 48), (64, 32)]
    together = [torch.randn(shape) for shape in shapes]
    together[0] = together[0].contiguous(memory_format=torch.channels_last)
    alone, rates = [weight.clone() for weight in together], [0.1 * (1 + i % 2) for i in range(len(shapes))]
    groups = [{"params": together[i::2], "lr": rates[i]} for i in range(2)]
    optimiser = Muon(groups, {"momentum": 0.9, "weight_decay": 0.05})
    velocities = [torch.zeros(shape) for shape in shapes]
    for _ in range(2):
        for size, (weight, other, velocity, rate) in enumerate(
            zip(together, alone, velocities, rates, strict=True)
        ):
            weight.grad = torch.randn_like(weight) * 10.0**-size
            velocity.copy_(0.9 * velocity + 0.1 * weight.grad)
            x = (0.1 * weight.grad + 0.9 * velocity).flatten(1).double()
            x /= (x @ x.T).norm().sqrt()
            for _ in range(4):
                gram = x @ x.T
                x = 3.4445 * x + (-4.7750 * gram + 2.0315 * gram @ gram) @ x
            other.mul_(1 - rate * 0.05).sub_(rate * 0.2 * max(x.shape) ** 0.5 * x.reshape(other.shape))
        optimiser.step()
    torch.testing.assert_close(together, alone, atol=1e-4, rtol=0)


class CountOperations(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        self.count += not function.is_view
        return function(*arguments, **(keywords or {}))


def test_more_weights_of_one_shape_cost_muon_no_more_operations():
    counts = []
    for layers in (2, 20):
        weights = [torch.ones(32, 32, 3, 3) for _ in range(layers)]
        for weight in weights:
            weight.grad = torch.ones_like(weight)
        optimiser = Muon(weights, {"lr": 0.1, "momentum": 0.9, "weight_decay": 0})
        optimiser.step()
        with CountOperations() as counter:
            optimiser.step()
        counts.append(counter.count)
    assert 0 < counts[0] == counts[1]


@pytest.mark.parametrize("optimiser", ["muon", "adamw", "adam", "sgd"])
def test_layer_decay_lowers_rate_towards_the_input(make_trainer, tiny, monkeypatch, optimiser):
    model = zoo.get(tiny)
    first, second, last = (model.module[i] for i in (0, 3, 6))
    monkeypatch.setattr(model, "pretrained_layers", lambda: [first, second])
    recipe = get_recipe("default", optimiser=optimiser, backbone_rate=0.1, layer_decay=0.5)
    trainer, batches = make_trainer(model, recipe)
    trainer.run_step(batches, 0.01)
    rates = {
        weight: group["lr"]
        for each in trainer.optimizers
        for group in each.param_groups
        for weight in group["params"]
    }
    assert len(rates) == len(list(model.parameters()))
    assert [rates[layer.weight] for layer in (first, second, last)] == pytest.approx([5e-4, 1e-3, 1e-2])


def test_gradients_are_clipped(make_trainer, tiny):
    model = zoo.get(tiny)
    before = torch.nn.utils.parameters_to_vector(model.parameters())
    recipe = get_recipe("default", optimiser="sgd", weight_decay=0, clip_norm=0.01)
    trainer, batches = make_trainer(model, recipe)
    trainer.run_step(batches, 1)
    moved = torch.nn.utils.parameters_to_vector(model.parameters()) - before
    assert moved.norm().item() == pytest.approx(0.01, rel=0.01)


@pytest.mark.parametrize("optimiser", ["muon", "adamw"])
def test_only_matrices_decay_and_a_network_needs_none(tiny, optimiser):
    model, recipe = zoo.get(tiny), get_recipe("default", optimiser=optimiser)

    objective = model.objective(F.cross_entropy)

    def list_decayed_shapes():
        optimizers = make_optimizers(objective, recipe)
        groups = [group for each in optimizers for group in each.param_groups]
        return [
            tuple(weight.shape) for group in groups if group["weight_decay"] for weight in group["params"]
        ]

    assert list_decayed_shapes() == [(32, 32, 1, 1)]
    model.module[3].requires_grad_(False)
    assert list_decayed_shapes() == []


def test_dice_on_fingers_ignores_segment_confusion():
    parts = get_schema("parts")
    tip, base, other = map(parts.names.index, ("left_index_tip", "left_index_base", "left_ring_tip"))
    target = torch.full((1, 2, 2), tip)

    def dice_term(predicted, on_fingers):
        logits = 30.0 * F.one_hot(torch.full((1, 2, 2), predicted), len(parts)).movedim(-1, 1)
        recipes = (
            get_recipe("dinov2", dice=weight, dice_on_fingers=on_fingers, loss_stride=1) for weight in (1, 0)
        )
        with_dice, without = (make_criterion(recipe, parts)(logits, target) for recipe in recipes)
        return (with_dice - without).item()

    terms = [dice_term(base, True), dice_term(other, True), dice_term(base, False)]
    assert terms == pytest.approx([0, 1, 1], abs=1e-4)


def test_strided_loss_samples_aligned_logits_and_targets():
    torch.manual_seed(0)
    logits, indices = torch.randn(1, 3, 5, 7), torch.arange(37 * 51).view(1, 37, 51)
    full, starts = F.interpolate(logits, (37, 51), mode="bilinear").flatten(2), set()
    for _ in range(20):
        sampled, chosen = align_to_target(logits, indices, 2)
        torch.testing.assert_close(sampled.flatten(2), full[..., chosen.flatten()])
        starts.add(int(chosen[0, 0, 0]))
    assert starts == {0, 1, 51, 52}


def test_dice_by_its_formula():
    probabilities = torch.tensor([[0.5, 0.25, 0.25], [0.1, 0.8, 0.1], [0.2, 0.6, 0.2], [0.9, 0.05, 0.05]])
    loss = dice(probabilities.T.log()[None, :, None], torch.tensor([[[0, 1, 1, 255]]]))
    assert loss.item() == pytest.approx(1 - (2 * 0.5 / (0.8 + 1) + 2 * 1.4 / (1.65 + 2)) / 2)


def test_schedules():
    assert RECIPES["fingerseg-rhd"].learning_rate_at(0.5) == pytest.approx(0.02 * 0.5**0.9)
    assert [RECIPES["default"].learning_rate_at(at) for at in (0, 0.2, 0.65, 1)] == pytest.approx(
        [3e-4, 3e-3, 1.5e-3, 0]
    )


@pytest.mark.parametrize(("width", "groups"), [(31, 1), (59, 1), (32, 32), (64, 1)])
def test_dilated_convolutions_get_true_gradients_in_mixed_precision(width, groups):
    torch.manual_seed(0)
    layer = conv(width, width, (3, 1), dilation=2, groups=groups).to(memory_format=torch.channels_last)
    x, output_gradient = (
        torch.randn(4, width, 28, 36).contiguous(memory_format=torch.channels_last) for _ in range(2)
    )
    (expected,) = torch.autograd.grad(layer(x), layer.weight, output_gradient)
    with torch.autocast("cpu", torch.bfloat16):
        y = layer(x.bfloat16())
    (mixed,) = torch.autograd.grad(y, layer.weight, output_gradient.bfloat16())
    assert (mixed - expected).norm() < 0.02 * expected.norm()


def test_classifier_rows_follow_their_classes():
    source, model = zoo.get("ddrnet23-slim"), zoo.get("ddrnet23-slim", schema="parts")
    assert copy_matching_weights(model, source) == 1
    rows = get_schema("parts").merge_table("finger")[:34].tolist()
    assert torch.equal(model.head.classifier.weight, source.head.classifier.weight[rows])
    sides = zoo.get("ddrnet23-slim", schema="sides")
    copy_matching_weights(sides, source)
    torch.testing.assert_close(sides.head.classifier.bias[1], source.head.classifier.bias[2:8].mean())
    with pytest.raises(HandBenchError, match="do not fit"):
        copy_matching_weights(zoo.get("dabnet"), source)


def test_deeper_architecture_starts_with_parent_features():
    source, model = zoo.get("ddrnet23-slim"), zoo.get("pidnet-s")
    copy_matching_weights(model, source)
    images = torch.rand(1, 3, 64, 64)
    actual, expected = (each.low3(each.trunk(images)).relu() for each in (model, source))
    assert len(model.low3) > len(source.low3)
    assert expected.any()
    assert torch.equal(actual, expected)


@pytest.mark.parametrize("name", ["fingerseg", "fast-scnn", "dabnet", "pidnet-s", "fassdnet", "msdb-fcn-r18"])
def test_the_same_classes_in_another_order_give_the_same_logits(name):
    names = list(get_schema("finger").names)
    order = [0, 1, *range(13, 1, -1)]
    source, model = (
        zoo.get(name, schema="finger"),
        zoo.get(name, schema=Schema("own", [names[i] for i in order])),
    )
    copy_matching_weights(model, source)
    images = torch.rand(1, 3, 32, 32)
    torch.testing.assert_close(model(images), source(images)[:, order], atol=1e-4, rtol=1e-3)
