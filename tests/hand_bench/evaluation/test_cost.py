import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from hand_bench.errors import HandBenchError
from hand_bench.evaluation.cost import count_gflops, count_params


class Calls(nn.Module):
    def __init__(self, function, layer=None):
        super().__init__()
        self.function, self.layer = function, layer

    def forward(self, x):
        return self.function(x) if self.layer is None else self.function(self.layer, x)


class Opaque(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x @ x


def macs(module, size=(32, 32)):
    return round(count_gflops(module, size) * 1e9)


@pytest.mark.parametrize("padding", [1, "same"])
def test_convolution_counts_multiply_adds(padding):
    assert macs(nn.Conv2d(3, 8, 3, padding=padding)) == 221_184
    assert macs(nn.Conv2d(3, 6, 3, padding=padding, groups=3).double()) == 6 * 9 * 32 * 32


def test_default_size_is_480_by_640():
    assert count_gflops(nn.Conv2d(3, 1, 1)) == 3 * 480 * 640 / 1e9


def test_resnet18_costs_what_fvcore_says():
    from torchvision.models import resnet18

    assert macs(resnet18(), (224, 224)) == 1_819_065_856


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: F.scaled_dot_product_attention(x, x, x), 196_608),
        (lambda x: (x @ x.mT).softmax(-1) @ x, 196_608),
        (lambda x: x[0, 0] @ x, 3 * 32**3),
        (lambda x: torch.baddbmm(x[0], x[0], x[0]), 3 * 32**3),
        (lambda x: F.interpolate(x, (4, 4), mode="bicubic"), 16 * 48),
    ],
)
def test_operators_that_fvcore_misses(function, expected):
    assert macs(Calls(function)) == expected


def test_fused_transformer_layer_is_counted_in_full():
    layer = nn.TransformerEncoderLayer(32, 2, dim_feedforward=64, batch_first=True)
    projections, attention, feed_forward, norms = 4 * 32**3, 2 * 32**3, 2 * 64 * 32**2, 2 * 5 * 32**2
    assert (
        macs(Calls(lambda layer, x: layer(x[:, 0]), layer)) == projections + attention + feed_forward + norms
    )
    assert torch.backends.mha.get_fastpath_enabled()


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (Calls(lambda layer, x: layer(x[0])[0], nn.LSTM(32, 4)), "aten::lstm"),
        (Calls(lambda x: torch.fft.rfft2(x).abs()), "fft"),
        (Calls(Opaque.apply), "Opaque"),
        (Calls(lambda x: torch.from_numpy(x.numpy() @ x.numpy())), "outside torch"),
        (nn.Conv2d(1, 1, 1), "tracing it on a 1 x 3 x 32 x 32 image failed"),
    ],
)
def test_uncountable_operator_raises(module, message):
    with pytest.raises(HandBenchError, match=message):
        macs(module)
    assert module.training


@pytest.mark.filterwarnings("error")
def test_counting_has_no_output_or_side_effects(capfd, caplog):
    module = nn.Sequential(nn.Conv2d(3, 2, 1), nn.BatchNorm2d(2), nn.Sigmoid(), nn.BatchNorm2d(2).eval())
    assert macs(module) == (6 + 4 + 4) * 32 * 32
    assert [layer.training for layer in module] == [True, True, True, False]
    assert not module[1].running_mean.any()
    assert capfd.readouterr() == ("", "")
    assert not caplog.records


def test_counting_needs_no_torch_jit_script(monkeypatch):
    """torch 2.16 has none, and fvcore calls it on import."""
    monkeypatch.delattr(torch.jit, "script", raising=False)
    for name in [name for name in sys.modules if name.startswith("fvcore")]:
        monkeypatch.delitem(sys.modules, name)
    assert macs(nn.Conv2d(3, 1, 1)) == 3 * 32 * 32
    assert not hasattr(torch.jit, "script")


def test_pretrained_model_is_counted_at_the_size_asked_for():
    import zoo

    assert count_gflops(zoo.get("fingerseg", pretrained=True)) == pytest.approx(7.300227512, abs=1e-9)


def test_shared_parameters_count_once_and_frozen_ones_count():
    layer = nn.Conv2d(3, 3, 1).requires_grad_(False)
    assert count_params(nn.Sequential(layer, layer, nn.BatchNorm2d(3))) == 12 + 6
