import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

import hand_bench
from hand_bench import HandBenchError, to_torch
from hand_bench.data.splits import iterate_samples

MASK = [[2, 0, 9, 255], [1, 0, 0, 0]]
MIRRORED_MASK = [[255, 3, 0, 8], [0, 0, 0, 1]]


@pytest.fixture
def dataset(make_dataset):
    return make_dataset({"a": MASK, "b": MIRRORED_MASK})


def test_to_torch_returns_tv_tensors_with_the_stored_pixels(dataset):
    image, mask = to_torch(dataset)[0]
    assert (type(image), image.dtype, image.shape) == (tv_tensors.Image, torch.uint8, (3, 2, 4))
    assert (type(mask), mask.dtype, mask.tolist()) == (tv_tensors.Mask, torch.int64, MASK)
    assert np.array_equal(image.permute(1, 2, 0), dataset[0]["image"])
    assert len(list(to_torch(dataset.with_format("torch")))) == 2
    with pytest.raises(HandBenchError, match="one split"):
        to_torch("synth-finger")


def test_flip_swaps_sides_and_v2_transforms_keep_ids(dataset):
    flip = hand_bench.transforms.RandomHorizontalFlip(hand_bench.schema_of(dataset), p=1)
    transform = v2.Compose([flip, v2.Resize((4, 8)), v2.ToDtype(torch.float32, scale=True)])
    image, mask = pickle.loads(pickle.dumps(to_torch(dataset, transform)))[0]
    assert (image.dtype, mask.dtype) == (torch.float32, torch.int64)
    assert mask[::2, ::2].tolist() == MIRRORED_MASK
    original = to_torch(dataset)[0]
    assert torch.equal(flip(*original)[0], original[0].flip(-1))
    assert hand_bench.transforms.RandomHorizontalFlip("finger", p=0)(*original)[1].tolist() == MASK
    assert flip(tv_tensors.Mask([[2, -100]])).tolist() == [[-100, 8]]


def test_flip_rejects_a_mask_that_it_cannot_identify(dataset):
    flip = hand_bench.transforms.RandomHorizontalFlip("finger", p=1)
    for sample in (dataset[0], (to_torch(dataset)[0][0], torch.tensor(MASK))):
        with pytest.raises(HandBenchError, match=r"tv_tensors\.Mask"):
            flip(sample)


def test_loader_worker_needs_nothing_from_the_main_module(dataset):
    flipped = to_torch(dataset, hand_bench.transforms.RandomHorizontalFlip("finger", p=1))
    loader = torch.utils.data.DataLoader(flipped, 2, num_workers=1, multiprocessing_context="spawn")
    [(images, masks)] = loader
    assert (images.shape, masks.tolist()) == ((2, 3, 2, 4), [MIRRORED_MASK, MASK])


@pytest.mark.parametrize(
    "image",
    [Image.new("RGB", (4, 2), (51,) * 3), np.full((2, 4, 3), 51, np.uint8), torch.full((3, 2, 4), 0.2)],
    ids=["pil", "array", "tensor"],
)
def test_samples_are_what_the_dataset_transform_returns(dataset, image):
    transformed = dataset.with_transform(lambda _: {"image": [image], "mask": [torch.ones(1, 2, 4).long()]})
    sample = next(iterate_samples(transformed))
    assert (sample.id, np.unique(sample.image()).tolist(), sample.mask().tolist()) == (
        "a",
        [51],
        [[1] * 4] * 2,
    )
    assert to_torch(transformed)[1][0].unique().tolist() == [51]


@pytest.mark.parametrize(
    ("output", "message"),
    [({"pixel_values": [0]}, "must return 'image'"), ({"image": [-torch.ones(3, 2, 4)]}, "normalisation")],
)
def test_transform_output_that_is_no_image_raises(dataset, output, message):
    with pytest.raises(HandBenchError, match=message):
        next(iterate_samples(dataset.with_transform(lambda _: output)))


def test_top_level_names():
    assert "synth-finger" in hand_bench.list_datasets()
    assert hand_bench.schema_of("IPN-Finger").name == "finger"
    assert hand_bench.__version__[0].isdigit()


def test_png_files_decode_as_read_image_does(tmp_path, save, noise):
    exif = Image.Exif()
    exif[0x0112] = 3
    for name, options in {"plain": {}, "rotated": {"exif": exif}}.items():
        save(tmp_path / f"images/{name}.png", noise(0), **options)
        save(tmp_path / f"masks/{name}.png", np.ones((12, 16), np.uint8))
    dataset = to_torch(hand_bench.load("folder", "all", root=tmp_path, schema="hand").sort("id"))
    assert np.array_equal([image.permute(1, 2, 0) for image, _ in dataset], [noise(0), noise(0)[::-1, ::-1]])
