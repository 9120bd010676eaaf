import pytest
import torch
import torch.nn.functional as F

from zoo.models.layers.blocks import PReLU, conv, make_transposed_upsampling, resize
from zoo.models.layers.pyramids import average_in_bins
from zoo.models.segnet import Switches
from zoo.registry import build_model


@pytest.mark.parametrize("bins", [1, 2, 3, 6, 7])
def test_bins_match_adaptive_pooling(bins):
    x = torch.randn(2, 3, 12, 5)
    torch.testing.assert_close(average_in_bins(x, bins), F.adaptive_avg_pool2d(x, bins))


def test_unpooling_matches_torch():
    pooled, indices = F.max_pool2d(torch.randn(2, 3, 7, 10), 2, ceil_mode=True, return_indices=True)
    expected = F.max_unpool2d(pooled, indices, 2, output_size=(7, 10))
    assert torch.equal(Switches(indices, (7, 10)).unpool(pooled), expected)


def test_transposed_upsampling_starts_as_bilinear():
    x = torch.randn(1, 3, 4, 5)
    torch.testing.assert_close(
        make_transposed_upsampling(3)(x)[..., 1:-1, 1:-1], resize(x, (8, 10))[..., 1:-1, 1:-1]
    )


@pytest.mark.parametrize("name", ["fingerseg", "ddrnet23-slim", "pidnet-s", "dabnet"])
def test_padded_average_pooling_never_trains_in_channels_last(name, monkeypatch):
    """CUDA's gradients for it are wrong in torch 2.9 to 2.13."""
    pool, contiguous = F.avg_pool2d, []

    def watched(x, kernel, stride=None, padding=0, *rest):
        if padding:
            contiguous.append(x.is_contiguous())
        return pool(x, kernel, stride, padding, *rest)

    monkeypatch.setattr(F, "avg_pool2d", watched)
    images = torch.rand(2, 72, 72, 3, requires_grad=True).permute(0, 3, 1, 2)
    build_model(name).to(memory_format=torch.channels_last)(images)
    assert contiguous == [True] * 3


def with_gradients(layer, x, *parameters):
    y = layer(x)
    weights = torch.linspace(-1, 2, y.numel()).view(y.shape)
    return [each.float() for each in (y, *torch.autograd.grad((y * weights).sum(), [x, *parameters]))]


def test_prelu_gradient_matches_torch():
    actual, x = PReLU(5), torch.randn(2, 5, 4, 5, requires_grad=True)
    torch.nn.init.uniform_(actual.weight, -1, 2)
    expected = with_gradients(lambda x: F.prelu(x, actual.weight), x, actual.weight)
    torch.testing.assert_close(with_gradients(actual, x, actual.weight), expected)


@pytest.mark.parametrize("align_corners", [False, True])
def test_large_enlargement_trains_same_under_autocast(align_corners):
    x = torch.randn(2, 3, 16, 19, generator=torch.Generator().manual_seed(0), requires_grad=True)
    expected = with_gradients(lambda x: resize(x, (67, 150), align_corners=align_corners), x)
    with torch.autocast("cpu", torch.bfloat16):
        actual = with_gradients(lambda x: resize(x, (67, 150), align_corners=align_corners), x)
    torch.testing.assert_close(actual, expected, rtol=0.02, atol=0.03)


@pytest.mark.parametrize("height", [1, 3])
def test_strided_conv_on_one_column_has_correct_bfloat16_gradient(height):
    layer, x, gradients = conv(64, 64, 3, stride=2), torch.randn(2, 64, height, 1), []
    for is_bfloat16 in (False, True, True, True):
        torch.full((40_000,), torch.nan)  # freed memory, which the faulty kernel would read
        with torch.autocast("cpu", torch.bfloat16, enabled=is_bfloat16):
            gradients += torch.autograd.grad(layer(x).sum(), layer.weight)
        torch.testing.assert_close(gradients[-1], gradients[0], atol=0.05, rtol=0.05)
