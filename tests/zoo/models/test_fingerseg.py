import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from hand_bench.evaluation.cost import count_gflops, count_params
from zoo.losses import cross_entropy
from zoo.models.ddrnet import BilateralFusion
from zoo.models.fingerseg import ADU, CBAM, EBF, CategoryAttention, GaborAttention, GaborConv
from zoo.registry import build_model


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def randomize_parameters(module):
    """In eval mode and float64, with no parameter left at a value that hides a term."""
    for parameter in module.parameters():
        if parameter.ndim == 1:
            nn.init.uniform_(parameter, 0.5, 1.5)
    return module.double().eval().requires_grad_(False)


def make_features(*shape):
    return torch.randn(2, *shape, dtype=torch.double)


def upsample(x, size):
    return F.interpolate(x, size, mode="bilinear")


@pytest.mark.parametrize(
    ("options", "published"),
    [
        ({"ebf": False, "mam": False, "adu": False}, 5.73e6),
        ({"mam": False, "adu": False}, 5.84e6),
        ({"adu": False}, 6.15e6),
        ({}, 6.196e6),
    ],
)
def test_ablations_with_auxiliary_head_have_papers_parameters(options, published):
    objective = build_model("fingerseg", **options).objective(cross_entropy)
    assert count_params(objective) == pytest.approx(published, rel=0.003)


def test_without_its_modules_it_is_ddrnet():
    plain, ddrnet = (
        build_model("fingerseg", ebf=False, mam=False, adu=False).eval(),
        build_model("ddrnet23-slim").eval(),
    )
    plain.load_state_dict(ddrnet.state_dict())
    images = torch.rand(1, 3, 40, 56)
    assert torch.equal(plain(images), ddrnet(images))


def test_gabor_stride_changes_cost_but_not_parameters():
    coarse, fine = build_model("fingerseg"), build_model("fingerseg", gabor_stride=8)
    fine.load_state_dict(coarse.state_dict())
    assert count_gflops(fine, (64, 64)) > 1.2 * count_gflops(coarse, (64, 64))


def test_parameters_keep_order_that_stored_optimiser_states_rely_on():
    names = [name.split(".") for name, _ in build_model("fingerseg").named_parameters()]
    assert " ".join(dict.fromkeys(name[0] for name in names)) == (
        "trunk high3 low3 fusion3 high4 low4 fusion4 high5 low5 pyramid attention head"
    )
    fusion = dict.fromkeys(name[1] for name in names if name[0] == "fusion3")
    assert list(fusion) == ["down", "up", "high_attention", "low_attention"]


def test_cbam_matches_formula():
    cbam, x = randomize_parameters(CBAM(4)), make_features(4, 5, 6)
    first, second = (cbam.perceptron[i].weight[..., 0, 0] for i in (0, 2))
    gate = sum((pooled @ first.T).relu() @ second.T for pooled in (x.mean((2, 3)), x.amax((2, 3)))).sigmoid()
    gated = x * gate[..., None, None]
    summary = torch.stack([gated.mean(1), gated.amax(1)], 1)
    torch.testing.assert_close(cbam(x), gated * F.conv2d(summary, cbam.spatial.weight, padding=3).sigmoid())


def test_ebf_with_zero_attention_weights_is_quarter_of_ddrnet_fusion():
    """Each of CBAM's two gates is then sigmoid(0)."""
    fusion, ebf = randomize_parameters(BilateralFusion(4, 8)), EBF(4, 8).double().eval()
    zeros = {key: torch.zeros_like(tensor) for key, tensor in ebf.state_dict().items()}
    ebf.load_state_dict(zeros | fusion.state_dict())
    high, low = make_features(4, 6, 10), make_features(8, 3, 5)
    torch.testing.assert_close(list(ebf(high, low)), [features / 4 for features in fusion(high, low)])


def test_adu_matches_formula():
    adu, x = randomize_parameters(ADU(4, 6, 3)), make_features(4, 5, 7)

    def asymmetric(pair, u, rate):
        (tall, tall_norm, _), (wide, wide_norm, _) = pair
        assert (tall.weight.shape[2:], wide.weight.shape[2:]) == ((3, 1), (1, 3))
        u = tall_norm(F.conv2d(u, tall.weight, padding=(rate, 0), dilation=rate)).relu()
        return wide_norm(F.conv2d(u, wide.weight, padding=(0, rate), dilation=rate)).relu()

    u = upsample(adu.features(x), (10, 14))
    paths = torch.cat([asymmetric(adu.context, u, 2), asymmetric(adu.detail, u, 1)], 1)
    torch.testing.assert_close(adu(x), F.conv2d(paths, adu.classifier.weight, adu.classifier.bias))


@pytest.mark.parametrize("pool", [1, 2])
def test_gabor_attention_matches_formula(pool):
    attention, x = randomize_parameters(GaborAttention(3, pool)), make_features(3, 4, 6)
    gabor, norm, activation = attention.orient
    kernels = torch.zeros(4, 3, 3, dtype=torch.double)
    for k, v, u in itertools.product(range(4), (-1, 0, 1), (-1, 0, 1)):
        along = u * math.cos(gabor.angle[k]) + v * math.sin(gabor.angle[k])
        wave = math.cos(2 * math.pi * along / gabor.wavelength[k])
        kernels[k, v + 1, u + 1] = math.exp(-(u * u + v * v) / (2 * math.pi**2)) * wave
    pooled = F.avg_pool2d(x, pool)
    responses = torch.cat([F.conv2d(pooled, gabor.weight * kernel, padding=1) for kernel in kernels], 1)
    q = activation(norm(responses)).reshape(2, 4, -1)
    q = q + attention.gamma * (q @ q.mT / q.shape[2]).softmax(2) @ q
    expected = x + upsample(attention.project(q.amax(1).view_as(pooled)), (4, 6))
    torch.testing.assert_close(attention(x), expected)


def test_gabor_kernels_start_at_four_angles_with_wavelength_of_three():
    kernels = GaborConv(2, 4).compute_kernels().detach()
    assert kernels[0, 1].tolist() == pytest.approx([-0.4753, 1, -0.4753], abs=1e-4)
    torch.testing.assert_close(kernels[2], kernels[0].T)


def test_orientation_affinity_does_not_overflow_in_half_precision():
    affinity = GaborAttention.compute_affinity(torch.full((1, 4, 100_000), 3.0, dtype=torch.half))
    torch.testing.assert_close(affinity, torch.full((1, 4, 4), 0.25))


def test_category_attention_is_class_mean_of_score_times_map():
    attention, x = CategoryAttention(4, classes=3).eval(), torch.randn(2, 4, 5, 6)
    responses = attention.detect(x).view(2, 3, 5, 5, 6)
    scores, maps = responses.amax((3, 4)).mean(2), responses.mean(2)
    torch.testing.assert_close(attention(x), x * (scores[..., None, None] * maps).mean(1, True))
