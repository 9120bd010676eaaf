import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F

import zoo
from hand_bench import HandBenchError, get_schema
from hand_bench.data.registry import DatasetOptions
from zoo.models.fasthand_networks import MASK_CLASSES
from zoo.models.joint_head import JointHead
from zoo.training.fasthand.augment import HandAugmentation
from zoo.training.fasthand.samples import RenderedHandSource, StoredHandSource
from zoo.training.recipes import get_recipe
from zoo.training.sources.targets import CROPS, SCENES, map_tensors
from zoo.training.sources.training_data import open_dataset

FINGER = get_schema("finger")
RECIPE = get_recipe("fasthand", batch_size=1, zoom_batch_size=6)
FLOAT32 = {"precision": "float32", "batch_size": 1, "reuse": 1}


@pytest.fixture
def hand_frames(make_dataset):
    """Right hands whose index finger points to the right of the palm."""
    masks = {str(i): np.zeros((64, 96), np.uint8) for i in range(2)}
    for offset, mask in enumerate(masks.values()):
        mask[20 + offset : 40, 20:40] = FINGER.names.index("right_palm")
        mask[26:34, 40:60] = FINGER.names.index("right_index")
    return make_dataset(masks, "finger", "train")


@pytest.fixture
def initial_run(tmp_path):
    model = zoo.get("fasthand")
    zoo.save(model, tmp_path / "initial")
    return model, {"init": tmp_path / "initial", "settings": FLOAT32 | {"frozen_norm": 0}}


def test_augmented_crops_keep_joints_on_their_fingers_and_side():
    torch.manual_seed(0)
    source = RenderedHandSource(RECIPE, 0, FINGER, None)
    batch = map_tensors(lambda tensor: torch.cat([tensor] * 4), source[0][CROPS])
    _, targets, _ = HandAugmentation(source, RECIPE, torch.device("cpu"))(CROPS, batch)
    joints, (is_present, is_right) = targets["joints"], targets["flags"].unbind(1)
    classes = F.grid_sample(targets["masks"].float(), joints[:, 2:, None, :2], "nearest", align_corners=False)
    is_on_finger = classes[:, 0, :, 0] == 3 + torch.arange(1, 20) // 4
    is_counted = (targets["visibility"][:, 2:] > 0) & (torch.arange(1, 20) % 4 > 0)  # past the knuckles
    palm_classes = F.grid_sample(
        targets["masks"].float(), joints[:, None, None, [0, 9], :2].mean(3), "nearest", align_corners=False
    )
    assert palm_classes.flatten()[is_present].mode().values == MASK_CLASSES.index("palm")
    assert is_counted.sum() > 50
    assert is_on_finger[is_counted].float().mean() > 0.8

    def compute_orientation(points):
        return torch.linalg.det(points[:, 5::12, :2] - points[:, :1, :2])

    original, was_right = batch.targets.joints.sum(1), batch.targets.joints[:, 1, 0, 4] == 1
    is_mirrored = compute_orientation(original) * compute_orientation(joints) < 0
    is_clear = is_present & (compute_orientation(original).abs() > 0.05)
    assert is_mirrored[is_clear].any()
    assert torch.equal(is_right[is_clear], (was_right ^ is_mirrored)[is_clear])


def test_stored_crops_are_upright(hand_frames):
    data = open_dataset(hand_frames, "train", DatasetOptions()).split(0)
    batches = StoredHandSource(RECIPE, 0, FINGER, data.frames, data.image_sizes)[0]
    masks, instances, _ = batches[CROPS].targets
    finger, palm = (
        (masks[0] == FINGER.names.index(name)).nonzero().float().mean(0)
        for name in ("right_index", "right_palm")
    )
    assert (finger - palm).tolist() == pytest.approx([-62, 0], abs=4)
    assert torch.equal(instances, 2 * (masks > 0).byte())
    assert batches[SCENES].images.shape == (1, 256, 256, 3)


def test_rendered_run_trains_both_networks_and_resumes_exactly(train, initial_run, stop_at, tmp_path):
    initial, options = initial_run
    whole = train("synth-finger", tmp_path / "whole", "fasthand", **options)
    for name in ("detector.roi_head.weight", "estimator.joint_head.weight", "estimator.flag_head.weight"):
        assert not torch.equal(whole.get_parameter(name), initial.get_parameter(name))
    stop_at(2)
    with pytest.raises(KeyboardInterrupt):
        train("synth-finger", tmp_path / "resumed", "fasthand", checkpoint_seconds=0, **options)
    assert (
        train("synth-finger", tmp_path / "resumed", "fasthand", **options).record.sha256
        == whole.record.sha256
    )


def test_masks_alone_train_masks_and_keep_the_rois(train, hand_frames, initial_run, tmp_path):
    initial, options = initial_run
    with pytest.raises(HandBenchError, match="Pass --init with a run"):
        train(hand_frames, tmp_path / "run", "fasthand")
    model, images = (
        train(hand_frames, tmp_path / "run", "fasthand", **options),
        255 * torch.rand(1, 3, 64, 64),
    )
    assert torch.equal(model.detector(images)["roi_maps"], initial.detector(images)["roi_maps"])
    for name in ("detector.person_head.0.weight", "estimator.mask_head.1.weight"):
        assert not torch.equal(model.get_parameter(name), initial.get_parameter(name))


def test_joint_head_trains_on_a_frozen_backbone(train, tmp_path):
    options = {"init": "dinov2-s", "recipe": "joint-head", "schema": "parts", "steps": 1}
    model = train("synth-finger", tmp_path, "dinov2-s", FLOAT32, **options)
    assert model.record.state_sha256 == zoo.get("dinov2-s", pretrained=True).record.state_sha256
    head = JointHead()
    head.load_state_dict(safetensors.torch.load_file(tmp_path / "joint_head.safetensors"))
    assert head.offset_head.weight.any()  # it starts at zero
