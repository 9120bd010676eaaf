from itertools import islice

import numpy as np
import pytest
import torch

from hand_bench import get_schema
from hand_bench.data.registry import DatasetOptions
from hand_bench.inference.crop import PADDING
from hand_bench.render import render_crop
from zoo.training.recipes import RECIPES, get_recipe
from zoo.training.sources import stored
from zoo.training.sources.rendered import DevicePool, RenderedSource
from zoo.training.sources.stored import LabelledImage, StoredSource, sample_crop, sample_scene
from zoo.training.sources.targets import CROPS, SCENES
from zoo.training.sources.training_data import open_dataset

FINGER, CPU = get_schema("finger"), torch.device("cpu")


def compute_agreement(image, mask):
    """Return the fraction of labelled pixels that have their class's color."""
    is_labelled = (image != PADDING).any(-1) & (mask != 255)
    return (np.abs(image.astype(int) - FINGER.palette[mask]).max(-1) < 12)[is_labelled].mean()


@pytest.mark.parametrize("name", ["default", "fingerseg-rhd", "fingerseg-ipn", "msdb-fcn"])
@pytest.mark.parametrize("size", [(240, 320), (1100, 700)])
def test_sampled_masks_stay_aligned_with_images(blocks, name, size):
    recipe, mask = RECIPES[name], blocks(1, size)
    for seed in range(3):
        frame, rng = LabelledImage(FINGER.palette[mask], mask), np.random.default_rng(seed)
        for sample in (sample_scene(frame, (192, 256), recipe, rng), sample_crop(frame, FINGER, recipe, rng)):
            assert set(np.unique(sample.mask)) <= {*np.unique(mask), 0, 255}
            assert compute_agreement(*sample) > 0.92


@pytest.fixture
def make_source(make_dataset):
    def make_stored_source(masks, recipe, transform=None):
        dataset = make_dataset(masks, FINGER, "train")
        dataset = dataset.with_transform(transform) if transform else dataset
        data = open_dataset(dataset, "train", DatasetOptions()).split(0)
        return StoredSource(recipe, 0, FINGER, data.frames, data.image_sizes)

    return make_stored_source


def test_crop_padding_is_grey_background(make_source):
    source = make_source({"a": np.full((40, 40), 2)}, get_recipe("default", batch_size=1, zoom_batch_size=4))
    images, targets = source[0][CROPS]
    assert targets.mask.unique().tolist() == [0, 2]
    assert images[targets.mask == 0].median(0).values.tolist() == [PADDING] * 3


def test_frame_is_unchanged_without_scale_or_rotation(blocks, make_source):
    mask = blocks(0, (320, 320))
    images, targets = make_source({"a": mask}, RECIPES["msdb-fcn"])[0][SCENES]
    assert np.array_equal(targets.mask[0], mask)
    assert np.array_equal(images[0], FINGER.palette[mask])


def test_dataset_transform_is_applied_at_every_read(blocks, make_source):
    rng = np.random.default_rng(0)

    def fill_randomly(rows):
        return rows | {"image": [np.full((64, 64, 3), rng.integers(256), np.uint8) for _ in rows["id"]]}

    images, _ = make_source({"a": blocks(0)}, RECIPES["msdb-fcn"], fill_randomly)[0][SCENES]
    centers = images[:, 20:-20, 20:-20].flatten(1)
    assert torch.equal(centers.amin(1), centers.amax(1))
    assert len(centers.unique()) > 4


def test_processes_divide_an_epoch_without_repeats(blocks, make_source):
    source = make_source({str(i): blocks(i) for i in range(12)}, get_recipe("default", batch_size=2))
    source.world_size, indices = 2, []
    for source.rank in range(2):
        positions = [position for step in range(3) for position in source.get_positions(SCENES, step)]
        indices += [source.get_frame_index(SCENES, position) for position in positions]
    assert sorted(indices) == list(range(12)) != indices


def test_workers_fill_one_cache_up_to_its_capacity(blocks, make_source, monkeypatch):
    monkeypatch.setattr(stored, "CACHE_BYTES", 5 * 4 * 48 * 64)
    masks = {str(i): blocks(i, (48, 64)) for i in range(6)}
    recipe = get_recipe("default", batch_size=3, zoom_batch_size=0, resolution=32)
    source, reference = make_source(masks, recipe), make_source(masks, recipe)
    for step, batches in enumerate(islice(source.iterate_steps(0, 2, CPU), 4)):
        assert torch.equal(batches[SCENES].images, reference[step][SCENES].images)
    for index in range(5):  # this process has decoded none of them
        assert np.array_equal(source.cache.get(index)[1], masks[str(index)])
    assert source.cache.get(5) is None


def test_large_image_is_cached_at_reduced_size(blocks, make_source):
    recipe = get_recipe("default", batch_size=1, zoom_batch_size=0)
    source = make_source({"a": blocks(0, (1200, 1600))}, recipe)
    assert source[0][SCENES].images.shape == (1, 224, 288, 3)
    assert source.cache.get(0)[1].shape == (1104, 1472)


@pytest.mark.parametrize("version", [1, 2])
def test_rendered_source_uses_the_recipes_render_version(version):
    source = RenderedSource(get_recipe("default", zoom=32, render_version=version), 0, FINGER, None)
    expected = render_crop(10**6 + 1, 32, version=version)
    assert np.array_equal(source.load_sample(CROPS, 0, 0).images, expected.image)


class NumberedSource(RenderedSource):
    def load_sample(self, kind, step, position):
        return LabelledImage(np.full((1, 1, 3), position), np.full((1, 1), position)).to_sample()


def test_pool_mixes_new_and_recent_frames_and_resumes_exactly():
    def read_pool(first_step):
        recipe = get_recipe("default", batch_size=8, zoom_batch_size=0, reuse=4, pool_steps=12)
        pool = DevicePool(NumberedSource(recipe, 0, FINGER, None))
        batches = [step[SCENES] for step in islice(pool.iterate_steps(first_step, 0, CPU), 40 - first_step)]
        assert all(torch.equal(images[..., 0], targets.mask) for images, targets in batches)
        return [targets.mask.flatten().tolist() for _, targets in batches]

    steps = read_pool(0)
    for step, positions in enumerate(steps):
        assert (len(positions), positions[:2]) == (8, [2 * step, 2 * step + 1])
        assert all(step - 12 < position // 2 <= step for position in positions)
    assert sum(min(positions) < 2 * step for step, positions in enumerate(steps)) > 25
    assert read_pool(27) == steps[27:]
