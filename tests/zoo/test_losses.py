from math import log

import pytest
import torch

from hand_bench.schemas import IGNORE
from zoo import losses
from zoo.models.layers.blocks import resize
from zoo.registry import build_model


def batch(probabilities, truth):
    """Images of one row and two classes, from the probability that each pixel gives its true class."""
    p, truth = torch.tensor(probabilities, dtype=torch.float64), torch.tensor(truth)
    ones = torch.where(truth == 1, p, 1 - p)
    return torch.stack([1 - ones, ones], 1).log()[:, :, None], truth[:, None]


def focal_term(p):
    return -((1 - p) ** 2) * log(p)


ROW = batch([[0.9, 0.8, 0.5, 0.25, 0.01]], [[0, 0, 0, 1, IGNORE]])


def test_cross_entropy():
    assert losses.cross_entropy(*ROW) == pytest.approx(-log(0.9 * 0.8 * 0.5 * 0.25) / 4)


def test_focal():
    assert losses.focal(*ROW) == pytest.approx(sum(map(focal_term, (0.9, 0.8, 0.5, 0.25))) / 4)
    assert losses.focal(*ROW, gamma=0) == pytest.approx(losses.cross_entropy(*ROW))


def test_balanced_focal():
    expected = 3**-0.75 * sum(map(focal_term, (0.9, 0.8, 0.5))) + 3**-0.25 * focal_term(0.25)
    assert losses.balanced_focal(*ROW) == pytest.approx(expected / 4)
    assert losses.balanced_focal(*ROW, alpha=1) == pytest.approx(losses.focal(*ROW))


def test_balanced_focal_takes_shares_image_by_image():
    loss = losses.balanced_focal(*batch([[0.5, 0.5], [0.5, 0.5]], [[0, 0], [0, 1]]))
    assert loss == pytest.approx(focal_term(0.5) * (3**-1 + 3**-0.5) / 2)


@pytest.mark.parametrize(
    ("min_pixels", "kept"), [(1, (0.5, 0.25)), (3, (0.8, 0.5, 0.25)), (4096, (0.9, 0.8, 0.5, 0.25))]
)
def test_bootstrapped_keeps_the_hard_pixels_or_the_hardest_few(min_pixels, kept):
    assert losses.bootstrapped(*ROW, min_pixels=min_pixels) == pytest.approx(-sum(map(log, kept)) / len(kept))


def test_bootstrapped_averages_the_images_that_have_labels():
    logits, truth = batch([[0.5, 0.25], [0.9, 0.8], [0.5, 0.5]], [[0, 1], [0, 1], [IGNORE, IGNORE]])
    assert losses.bootstrapped(logits, truth, min_pixels=1) == pytest.approx((-log(0.125) / 2 - log(0.8)) / 2)


@pytest.mark.parametrize("loss", [*losses.LOSSES.values(), losses.boundary_loss])
def test_nothing_labelled_gives_zero_and_no_gradient(loss):
    logits = torch.randn(2, 3, 4, 4, requires_grad=True)
    value = loss(logits, torch.full((2, 4, 4), IGNORE))
    value.backward()
    assert value == 0
    assert not logits.grad.any()


@pytest.mark.parametrize("loss", [*losses.LOSSES.values(), lambda *pair: losses.focal(*pair, gamma=0.5)])
def test_certain_half_precision_logits_stay_finite(loss):
    logits = torch.tensor([[[[6e4, -6e4]], [[-6e4, 6e4]]]], dtype=torch.half, requires_grad=True)
    value = loss(logits, torch.tensor([[[0, 0]]]))
    value.backward()
    assert value.isfinite()
    assert logits.grad.isfinite().all()


EDGE = torch.tensor([[[0, 0, 0, 0, 1, 1, 1, 1, 1, 1, IGNORE]]])


def test_boundaries_are_a_band_where_classes_meet():
    band = [0, 0, 1, 1, 1, 1, 0, 0, 0, 0, 0]
    assert losses.find_boundaries(EDGE).flatten().tolist() == band
    assert losses.find_boundaries(EDGE.mT).flatten().tolist() == band


def test_boundary_loss_weighs_each_kind_by_the_others_share():
    logits = torch.full((1, 1, 1, 11), log(0.8 / 0.2))
    expected = (4 * 0.6 * -log(0.8) + 6 * 0.4 * -log(0.2)) / 10
    assert losses.boundary_loss(logits, EDGE) == pytest.approx(expected)


def test_boundary_truth_keeps_likely_boundaries():
    logits = torch.tensor([[[[0.79, 0.81]]]]).logit()
    assert losses.compute_boundary_target(logits, torch.tensor([[[1, 2]]])).tolist() == [[[IGNORE, 2]]]


def criterion(logits, truth):
    return losses.cross_entropy(resize(logits, truth.shape[1:]), truth)


def answer_with(head, bias):
    head.classifier.weight.zero_()
    head.classifier.bias.copy_(torch.tensor(bias))


@torch.no_grad()
def test_ddrnet_adds_four_tenths_of_its_auxiliary_loss():
    objective = build_model("ddrnet23-slim", "hand").objective(criterion)
    answer_with(objective.model.head, [log(0.8), log(0.2)])
    answer_with(objective.auxiliary_head, [log(0.5), log(0.5)])
    loss = objective(torch.rand(1, 3, 8, 8), torch.zeros(1, 8, 8, dtype=torch.long))
    assert loss == pytest.approx(-log(0.8) - 0.4 * log(0.5))


@pytest.mark.parametrize(("edge", "repeats"), [(0.7, 1), (0.9, 2)])
@torch.no_grad()
def test_pidnet_sums_its_four_losses(edge, repeats):
    objective = build_model("pidnet-s", "hand").objective(criterion)
    answer_with(objective.model.head, [log(0.8), log(0.2)])
    answer_with(objective.auxiliary_head, [log(0.5), log(0.5)])
    answer_with(objective.boundary_head, [log(edge / (1 - edge))])
    main, boundary = -0.4 * log(0.8) - 0.6 * log(0.2), -0.24 * log(edge * (1 - edge))
    expected = repeats * main - 0.4 * log(0.5) + 20 * boundary
    assert objective(torch.rand(1, 3, 1, 11), EDGE) == pytest.approx(expected, rel=1e-5)
