"""The real-time baselines against figures measured on their authors' code, with 14 classes."""

import math
from typing import NamedTuple

import pytest
import torch
from torch import nn

from zoo.losses import cross_entropy
from zoo.models.layers.blocks import resize
from zoo.registry import build_model


class Reference(NamedTuple):
    params: int
    training_params: int  # with DDRNet's and PIDNet's auxiliary heads
    multiply_adds: int  # by fvcore at 480 x 640
    class_means: list  # of the logits, with `pattern` as the weights and as a 192 x 256 input
    pixel: list  # the same logits at row 37, column 101


# fmt: off
REFERENCES = {
    "ddrnet23-slim": Reference(  # ydhongHIT/DDRNet at de0db317
        params=5_695_662, training_params=5_733_692, multiply_adds=5_355_358_720,
        class_means=[
            -1.791447731, -0.2338568189, -0.82457201, -0.1795016126, 0.4119250481,
            -0.02023001067, -1.298906857, -0.9049062265, 2.338391089, 0.4985395582,
            0.07382986019, 1.353692473, 3.464787016, 1.626155816,
        ],
        pixel=[
            -2.782383909, -0.08441272997, -1.302585374, -0.1670026063, -0.4189994753,
            0.2341693058, -2.050844753, -0.7334344331, 2.657835366, 0.06256405759,
            0.7615730207, 1.207429865, 3.828487282, 1.899171184,
        ],
    ),
    "ddrnet23": Reference(  # ydhongHIT/DDRNet at de0db317
        params=20_148_302, training_params=20_298_076, multiply_adds=21_043_430_400,
        class_means=[
            -1.271812017, 3.922062158, 1.326395471, 0.9539755149, -0.06395180041,
            1.275346916, -0.4455421829, 0.413879486, 1.741612721, 3.220523799,
            1.06749289, -1.946965538, -0.01931486364, 0.6899992601,
        ],
        pixel=[
            -0.6379514179, 4.963186315, 1.611639577, 1.349002387, -0.393130052,
            0.6330027667, -0.5001720383, 1.280884419, 2.00546391, 3.107069903,
            1.046964119, -1.992455078, -0.8013403266, 1.619124035,
        ],
    ),
    "pidnet-s": Reference(  # XuJiacong/PIDNet at 4c158cf2
        params=7_625_070, training_params=7_719_645, multiply_adds=6_968_760_064,
        class_means=[
            0.9978448421, 1.388826405, 0.3843597093, -0.5902216959, 2.05904456,
            0.4100556702, -2.20328194, 1.097024571, 0.09450433827, 1.174622896,
            -0.9689608138, -3.365273686, -0.4426219605, -0.5891758785,
        ],
        pixel=[
            1.428582332, 1.721585738, -0.08861763922, -0.8236302727, 2.508145561,
            0.18391038, -3.722197426, 1.297947605, 0.9220427322, 0.1684784436,
            -1.556176134, -3.263026008, -0.2243824599, 0.2246904887,
        ],
    ),
    "pidnet-m": Reference(  # XuJiacong/PIDNet at 4c158cf2
        params=28_537_870, training_params=28_761_821, multiply_adds=26_104_590_848,
        class_means=[
            -0.1862641577, 3.877491163, 1.644709811, -1.919426448, 0.655730122,
            -1.765408822, -1.526336088, 3.864942361, 4.039706099, 4.181345258,
            -1.429045159, -3.768304339, -1.837775816, -2.30086772,
        ],
        pixel=[
            -0.1561173798, 4.990710088, 2.196157835, -1.150121961, 0.6679276221,
            -2.287855345, -2.12065086, 5.098125317, 4.455266099, 5.225856142,
            -1.818896225, -5.25681773, -2.025829265, -3.791800982,
        ],
    ),
    "pidnet-l": Reference(  # XuJiacong/PIDNet at 4c158cf2
        params=36_938_286, training_params=37_311_741, multiply_adds=40_413_656_064,
        class_means=[
            2.828353513, -0.5757952184, 2.170526683, 1.622053931, 2.302550869,
            1.598908997, 0.3633369288, 0.5493877281, 1.106525086, 1.819377675,
            -0.8864681529, 0.8887740674, 0.7202803664, -1.860907349,
        ],
        pixel=[
            4.092502, -2.396737148, 3.897910133, 1.081878864, 3.449194565,
            1.581325724, -0.8053553836, 0.1977409071, 0.1973044947, 3.377805768,
            -1.252742648, 0.5047816183, 1.077997496, -2.553663625,
        ],
    ),
    "fast-scnn": Reference(  # Tramac/Fast-SCNN-pytorch at 0638517d
        params=1_137_406, training_params=1_137_406, multiply_adds=1_031_382_048,
        class_means=[
            -0.00427028938, -0.05873000887, 0.005813244535, -0.1332540489, -0.01998783627,
            0.1078046006, -0.1161417936, 0.1313789356, 0.05074128188, 0.02846787631,
            0.01965766928, -0.2182335092, 0.06882045402, -0.1415994966,
        ],
        pixel=[
            -6.407586549e-05, -0.05765247986, 0.02180355005, -0.1412924199, -0.01325283613,
            0.1291126597, -0.09926287001, 0.1373564235, 0.06025912338, 0.04370168308,
            -0.006268046114, -0.2323892533, 0.08136069082, -0.1716922147,
        ],
    ),
    "dabnet": Reference(  # Reagan1311/DABNet at b8d62fe7
        params=755_348, training_params=755_348, multiply_adds=6_089_798_400,
        class_means=[
            -0.3551572995, 0.9869934873, -2.267089125, 2.14716347, 1.985066049,
            0.9624944873, -2.124609671, -9.589896939, 7.044040077, -4.945484525,
            3.285402163, -2.314758998, -5.270470598, 0.02568646053,
        ],
        pixel=[
            1.039980049, -0.4861090793, -1.946225014, 3.642119199, 2.863887712,
            1.038691012, -2.115996414, -12.10160991, 8.346378632, -4.700106923,
            2.893117108, -3.303830815, -5.377586874, 1.327201011,
        ],
    ),
    "fc-hardnet70": Reference(  # PingoLH/FCHarDNet at dab48c0f
        params=4_119_012, training_params=4_119_012, multiply_adds=5_201_981_760,
        class_means=[
            -0.0191697253, -0.01264838235, 0.1427929192, -0.02235592083, 0.1629040026,
            0.03471169221, 0.006879120931, 0.094396364, -0.07153835856, 0.03699181828,
            -0.05979799798, 0.06758847651, -0.01878156561, 0.05557000674,
        ],
        pixel=[
            -0.04134833016, -0.01075290644, 0.1936690929, -0.04163509621, 0.1890964707,
            0.03745235988, 0.01312940905, 0.08892096943, -0.06895628325, 0.01579210923,
            -0.06910240561, 0.04413353083, -0.03390543121, 0.03157714197,
        ],
    ),
    "fassdnet": Reference(  # GibranBenitez/FASSD-Net at d7624581
        params=2_845_106, training_params=2_845_106, multiply_adds=6_608_566_800,
        class_means=[
            -0.04886595868, -0.1181825637, 0.3325431376, 0.06960000557, 0.1952131585,
            -0.04738760218, -0.1012234068, 0.1232157018, -0.151350287, 0.08832866934,
            -0.0613502544, 0.0956977069, -0.02507283428, 0.0206125619,
        ],
        pixel=[
            -0.0386346938, -0.1003348365, 0.3710276987, 0.0384892442, 0.2280576066,
            -0.04797997131, -0.05250531709, 0.08779540771, -0.1352704145, 0.03761735512,
            -0.08737090622, 0.06995044426, -0.03558740857, 0.01245378573,
        ],
    ),
}
# fmt: on


def pattern(*shape):
    count = math.prod(shape)
    i = torch.arange(count)
    return (((31 * (i * i % 65521) + 7919 * i + count) % 65521).double() / 32760 - 1).view(shape)


def fill_with_patterns(model):
    """Weights that depend on a layer's shape alone, so that only the wiring decides the output."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.copy_(pattern(*layer.weight.shape) * math.sqrt(3 / layer.weight[0].numel()))
            if layer.bias is not None:
                layer.bias.fill_(0.01)
        elif isinstance(layer, nn.BatchNorm2d):
            layer.bias.fill_(0.05)


@pytest.mark.parametrize("name", REFERENCES)
@torch.no_grad()
def test_parameters_and_fingerprint(name):
    model, reference = build_model(name).double().eval(), REFERENCES[name]
    assert model.count_params() == reference.params
    assert sum(p.numel() for p in model.objective(cross_entropy).parameters()) == reference.training_params
    fill_with_patterns(model)
    logits = resize(model.segment(pattern(1, 3, 192, 256)), (192, 256))[0]
    assert logits.mean((1, 2)).tolist() == pytest.approx(reference.class_means, abs=1e-7)
    assert logits[:, 37, 101].tolist() == pytest.approx(reference.pixel, abs=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("name", REFERENCES)
def test_gflops(name):
    # The authors' DDRNet and PIDNet stop at 1/8, and actual resize the logits to the input.
    last_resize = 4 * 14 * 480 * 640 if name.startswith(("ddrnet", "pidnet")) else 0
    # Fast-SCNN's bins are means of slices here, which fvcore takes as free.
    pooling = 153_600 if name == "fast-scnn" else 0
    expected = REFERENCES[name].multiply_adds + last_resize - pooling
    assert round(build_model(name).count_gflops((480, 640)) * 1e9) == expected
