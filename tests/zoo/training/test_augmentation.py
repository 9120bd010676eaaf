import numpy as np
import pytest
import torch

from hand_bench import Schema, get_schema
from zoo.training.recipes import get_recipe
from zoo.training.sources import augmentation
from zoo.training.sources.base import BatchSource
from zoo.training.sources.targets import CROPS, SCENES, Batch, Targets, flip_batch, warp_batch

PARTS, FINGER = get_schema("parts"), get_schema("finger")
BATCH_SIZE = 24


def make_marked_batch(size, class_id):
    """Black frames with a white hand and, clockwise from it, a red and then a green disc."""
    y, x = (np.indices(size) + 0.5 - np.reshape(size, (2, 1, 1)) / 2) / min(size)
    image, is_hand = np.zeros((*size, 3), np.uint8), np.hypot(x + 0.1, y + 0.1) < 0.1
    image[is_hand] = 255
    image[np.hypot(x - 0.12, y + 0.1) < 0.07, 0] = image[np.hypot(x - 0.12, y - 0.12) < 0.07, 1] = 255
    instances = torch.from_numpy(is_hand).byte().repeat(BATCH_SIZE, 1, 1)
    joints = torch.zeros(BATCH_SIZE, 2, 21, 5)
    joints[:, 0] = torch.tensor([-0.2 * min(size) / size[1], -0.2 * min(size) / size[0], 0.3, 1, 1])
    images = torch.from_numpy(image).repeat(BATCH_SIZE, 1, 1, 1)
    return Batch(images, Targets(instances * class_id, instances, joints))


def augment(kind, batch, label_schema, schema, **changes):
    torch.manual_seed(0)
    recipe = get_recipe("default", **changes)
    source = BatchSource(recipe, 0, label_schema, schema)
    return augmentation.Augmentation(source, recipe, torch.device("cpu"))(kind, batch)


@pytest.mark.parametrize(("kind", "size"), [(SCENES, (96, 160)), (CROPS, (96, 96))])
def test_strong_augmentation_keeps_masks_aligned_and_swaps_mirrored_sides(monkeypatch, kind, size):
    monkeypatch.setattr(augmentation, "apply_sensor_effects", lambda rng, images: images)
    monkeypatch.setattr(augmentation, "apply_shading", lambda rng, images, patterns: images)
    images, masks = augment(kind, make_marked_batch(size, PARTS.names.index("left_palm")), PARTS, FINGER)
    sides = set()
    for image, mask in zip(images.movedim(1, 3).numpy() > 0.55, masks.numpy() % 255, strict=True):
        discs = [(image == color).all(2) for color in ((1, 1, 1), (1, 0, 0), (0, 1, 0))]
        assert (discs[0] & (mask > 0)).sum() > 0.9 * (discs[0] | (mask > 0)).sum()
        assert np.ptp(np.argwhere(discs[0]), axis=0).std() < 5  # still round, at any angle and aspect ratio
        white, red, green = (np.argwhere(disc).mean(0)[::-1] for disc in discs)
        side = "left" if np.linalg.det([red - white, green - red]) > 0 else "right"
        assert {FINGER.names[i] for i in np.unique(mask)} == {"background", f"{side}_palm"}
        sides.add(side)
    assert sides == {"left", "right"}


def test_flip_and_warp_move_joints_and_instances_with_the_image():
    torch.manual_seed(0)
    is_flipped, ones = torch.arange(BATCH_SIZE) % 2 == 1, torch.ones(BATCH_SIZE, 1, 1, 1)
    batch = flip_batch(
        make_marked_batch((96, 96), 1), is_flipped, torch.tensor(get_schema("sides").swap_table)
    )
    shift, errors = 0.1 * torch.randn(BATCH_SIZE, 2, 1, 1), []
    images, targets, _ = warp_batch(batch, (64, 64), 0.75 * ones, 3 * torch.randn_like(ones), shift)
    for image, mask, instances, joints, hand in zip(
        images, *targets, is_flipped.long().tolist(), strict=True
    ):
        assert mask.unique().tolist() == instances.unique().tolist() == [0, hand + 1]
        assert joints[:, 0, 4].tolist() == [1 - hand, hand]
        center = ((image.amin(0) > 0.5).nonzero().float().mean(0).flip(0) + 0.5) / 32 - 1
        assert joints[hand, 0, 2].item() == pytest.approx(0.3 / 0.75)
        errors.append((joints[hand, 0, :2] - center).norm().item())
    assert np.mean(errors) < 0.016  # half a pixel: the elastic warp also moves the disc's centroid
    assert max(errors) < 0.06


def test_disabled_augmentation_changes_nothing():
    batch = make_marked_batch((32, 48), 5)
    disabled = {
        "strong_augmentation": False,
        "flip": False,
        "brightness": 0,
        "channel_shift": 0,
        "contrast": 0,
    }
    images, masks = augment(SCENES, batch, FINGER, FINGER, **disabled)
    assert torch.equal(images, batch.images.movedim(3, 1) / 255)
    assert torch.equal(masks, batch.targets.mask.long())


@pytest.mark.parametrize(("pairs", "expected_ids"), [([["izquierda", "derecha"]], [1, 2]), (None, [1])])
def test_flip_requires_known_mirror_pairs(pairs, expected_ids):
    schema = Schema("own", ["background", "izquierda", "derecha"], mirror_pairs=pairs)
    _, masks = augment(SCENES, make_marked_batch((32, 32), 1), schema, schema, strong_augmentation=False)
    assert masks.unique().tolist() == [0, *expected_ids]
    assert torch.equal((masks[..., 16:] > 0).any(2).any(1), (masks == 2).any(2).any(1))
