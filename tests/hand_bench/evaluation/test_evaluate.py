import hashlib
import io
import sys
import weakref

import datasets
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import zoo
from hand_bench import HandBenchError, Result, evaluate, get_schema, read_image
from hand_bench.backends.adapter import as_model
from hand_bench.data.splits import Sample, iterate_samples
from hand_bench.evaluation import decoding
from hand_bench.evaluation.accumulator import hash_image, hash_pixels, hash_split
from hand_bench.evaluation.summary import print_result
from hand_bench.io.fingerprints import compute_fingerprint

DECLARED = {"model_schema": "finger", "normalisation": "none"}


@pytest.fixture
def masks(blocks):
    return {
        f"frame{i}": blocks(i, size)
        for i, size in enumerate([(64, 64), (33, 47), (64, 64), (90, 20), (64, 64)])
    }


@pytest.mark.parametrize("batch_size", [1, 3])
def test_mixed_sizes_at_any_batch_size(masks, make_dataset, colour_reader, batch_size):
    result = evaluate(colour_reader(), make_dataset(masks), batch_size=batch_size, **DECLARED)
    assert (result.miou, result.samples, result.size, result.refine) == (1, 5, None, False)
    pixels = sum(mask.size for mask in masks.values())
    assert np.sum(result.confusion) == pixels
    assert result.params == 14 * 4
    assert result.gflops == pytest.approx(480 * 640 * 3 * 14 / 1e9)
    assert result.scored_gflops == pytest.approx(pixels / 5 * 3 * 14 / 1e9)


def test_logits_are_resized_to_the_ground_truth(masks, make_dataset, colour_reader):
    result = evaluate(colour_reader(), make_dataset(masks), size=(16, 24), **DECLARED)
    assert np.sum(result.confusion) == sum(mask.size for mask in masks.values())
    assert result.size == (16, 24)
    assert 0.3 < result.miou < 1


def test_refine_raises_score_and_cost(make_dataset, colour_reader):
    mask = np.zeros((200, 300), np.uint8)
    mask[83:131, 201:243] = 9
    dataset = make_dataset({"a": get_schema("finger").merge(mask, "hand")}, "hand")
    options = {"size": (20, 30), "model_schema": "hand", "normalisation": "none"}
    single, refined = (
        evaluate(colour_reader("hand"), dataset, refine=refine, **options) for refine in (False, True)
    )
    assert refined.hand_miou > 0.98 > single.hand_miou
    assert refined.refine
    assert refined.scored_gflops == pytest.approx(single.scored_gflops + 2 * 192**2 * 3 * 2 / 1e9)


def test_function_gets_images_and_its_masks_are_merged(masks, make_dataset):
    finger = get_schema("finger")
    sides = make_dataset({name: finger.merge(mask, "sides") for name, mask in masks.items()}, "sides")
    predictions = iter(masks.values())
    result = evaluate(lambda image: torch.tensor(next(predictions)), sides, model_schema="finger")
    assert (result.miou, result.params, result.schema) == (1, None, "sides")
    with pytest.raises(HandBenchError, match="Sample frame0: the prediction has shape"):
        evaluate(lambda image: np.zeros((2, 2), int), sides)


def test_declared_normalisation_is_applied(masks, make_dataset, colour_reader):
    reader = colour_reader()
    reader.bias.data += 0.5 * reader.weight.sum((1, 2, 3))
    reader.weight.data *= 0.25
    normalisation = ([0.5] * 3, [0.25] * 3)
    assert evaluate(reader, make_dataset(masks), model_schema="finger", normalisation=normalisation).miou == 1


def test_module_mode_and_statistics_are_unchanged(masks, make_dataset, colour_reader):
    model = torch.nn.Sequential(
        colour_reader(), torch.nn.BatchNorm2d(14), torch.nn.Dropout(0.9), torch.nn.Identity()
    )
    model[3].eval()
    assert evaluate(model, make_dataset(masks), **DECLARED).miou == 1
    assert [layer.training for layer in model] == [True, True, True, False]
    assert model[1].num_batches_tracked == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "declare its classes"),
        ({"model_schema": "finger"}, "declare its classes"),
        ({"model_schema": "parts", "normalisation": "none"}, "needs logits of 34"),
        ({"model_schema": "parsing", "normalisation": "none"}, "does not merge"),
        ({**DECLARED, "size": (0, 64)}, "A size is"),
    ],
)
def test_missing_or_wrong_declaration_raises(masks, make_dataset, colour_reader, options, message):
    with pytest.raises(HandBenchError, match=message):
        evaluate(colour_reader(), make_dataset(masks), **options)


def test_nan_is_not_scored_as_background(masks, make_dataset, colour_reader):
    reader = colour_reader()
    reader.bias.data[3] = torch.nan
    with pytest.raises(HandBenchError, match="NaN"):
        evaluate(reader, make_dataset(masks), **DECLARED)


def test_repeated_sample_is_rejected_and_a_subset_is_partial(masks, make_dataset, colour_reader):
    dataset = make_dataset(masks)
    assert evaluate(colour_reader(), dataset.select([0, 2]), **DECLARED).partial
    with pytest.raises(HandBenchError, match="frame0 appears twice"):
        evaluate(
            colour_reader(), datasets.concatenate_datasets([dataset, dataset]), schema="finger", **DECLARED
        )


def test_network_of_one_size_has_a_cost_only_there(masks, make_dataset):
    model = torch.nn.Sequential(
        torch.nn.Flatten(), torch.nn.Linear(768, 14), torch.nn.Unflatten(1, (14, 1, 1))
    )
    result = evaluate(model, make_dataset(masks), size=(16, 16), **DECLARED)
    assert (result.gflops, result.scored_gflops) == (None, pytest.approx(768 * 14 / 1e9))


def test_network_that_cannot_be_counted_keeps_its_scores(masks, make_dataset, colour_reader, capsys):
    reader = colour_reader()
    reader.register_forward_hook(lambda module, images, logits: torch.fft.ifft(torch.fft.fft(logits)).real)
    result = evaluate(reader, make_dataset(masks), **DECLARED)
    assert (result.miou, result.params, result.gflops, result.scored_gflops) == (1, 56, None, None)
    assert "fft" in result.no_cost_reason
    print_result(Result.from_dict(result.to_dict()))
    assert result.no_cost_reason in capsys.readouterr().out
    uncounted = evaluate(reader, make_dataset(masks), count_cost=False, **DECLARED)
    assert (uncounted.miou, uncounted.params, uncounted.no_cost_reason) == (1, None, None)


def test_missing_fvcore_keeps_scores(masks, make_dataset, colour_reader, monkeypatch):
    monkeypatch.setitem(sys.modules, "fvcore.nn", None)
    result = evaluate(colour_reader(), make_dataset(masks), **DECLARED)
    assert (result.miou, result.gflops) == (1, None)
    assert "fvcore does not load" in result.no_cost_reason
    assert "fvcore" not in result.versions


def test_finer_model_is_merged_by_summing_probabilities(make_dataset):
    names = get_schema("finger").names
    model = torch.nn.Conv2d(3, 14, 1)
    model.weight.data[:], model.bias.data[:] = 0, -20
    # Background is the likeliest class, but the left hand's parts together are likelier.
    model.bias.data[[0, names.index("left_index"), names.index("left_ring")]] = torch.tensor(
        [0.4, 0.3, 0.3]
    ).log()
    assert evaluate(model, make_dataset({"a": np.ones((16, 16))}, "sides"), **DECLARED).miou == 1


def test_function_may_mutate_its_input_and_reuse_its_output(make_dataset, blocks):
    dataset = make_dataset({f"frame{i}": blocks(i, classes=2) for i in range(3)}, "hand")
    reused, frames = np.zeros((64, 64), np.uint8), []

    def predict_in_place(image):
        reused[:] = np.asarray(image).any(2)
        image.paste("white", (0, 0, 64, 64))
        return reused

    result = evaluate(predict_in_place, dataset, on_frame=frames.append)
    assert result.miou == 1
    assert result.image_digest == hash_split(
        {row["id"]: hash_pixels(np.asarray(row["image"])) for row in dataset}
    )
    assert [frame.id for frame in frames] == ["frame0", "frame1", "frame2"]
    assert all(np.array_equal(np.asarray(frame.image).any(2), frame.prediction) for frame in frames)


def test_image_digest_is_that_of_the_whole_array():
    pixels = np.random.default_rng(0).integers(0, 256, (1001, 700, 3), np.uint8)
    assert hash_image(Image.fromarray(pixels)) == hash_pixels(pixels)


@pytest.mark.parametrize(("limit", "most_alive"), [(64 * 64 - 1, 1), (2 * 64 * 64, 4)])
def test_few_large_images_are_in_memory_at_once(make_dataset, blocks, monkeypatch, limit, most_alive):
    monkeypatch.setattr(decoding, "MAX_BATCH_PIXELS", limit)
    decoded, alive, read = [], [], Sample.image

    def read_tracked(sample):
        image = read(sample)
        decoded.append(weakref.ref(image))
        alive.append(sum(reference() is not None for reference in decoded))
        return image

    monkeypatch.setattr(Sample, "image", read_tracked)
    dataset = make_dataset({f"frame{i}": blocks(i, classes=2) for i in range(16)}, "hand")
    assert evaluate(lambda image: np.asarray(image).any(2), dataset).miou == 1
    assert len(decoded) == 32  # for scoring, and then on each thread for the frame groups
    assert max(alive[:16]) <= most_alive


def test_parser_is_scored_with_its_own_settings(make_dataset, colour_reader):
    mask = np.zeros((200, 300), np.uint8)
    mask[83:131, 201:243] = 1
    options = {"size": (20, 30), "model_schema": "hand", "normalisation": "none", "refine": True}
    parser, dataset = zoo.HandParser(colour_reader("hand"), **options), make_dataset({"a": mask}, "hand")
    result = evaluate(parser, dataset, count_cost=False)
    assert result.confusion == evaluate(lambda image: parser(image).mask, dataset).confusion
    assert (result.refine, result.size, result.model, result.precision) == (
        True,
        (20, 30),
        "Conv2d",
        "float32",
    )
    with pytest.raises(HandBenchError, match="has its own settings"):
        evaluate(parser, dataset, size=(64, 64))


def test_dataset_transform_is_what_is_scored(masks, make_dataset, colour_reader):
    def blacken(batch):
        return batch | {"image": [Image.new("RGB", image.size) for image in batch["image"]]}

    result = evaluate(
        colour_reader(), make_dataset(masks).with_transform(blacken), count_cost=False, **DECLARED
    )
    assert result.hand_miou == 0


class TestTrainingFrames:
    @pytest.fixture
    def model(self, colour_reader):
        return as_model(colour_reader(), "finger", "none")

    @pytest.fixture
    def dataset(self, make_dataset, blocks):
        return make_dataset({f"frame{i}": blocks(i, (192, 256)) for i in range(4)})

    @pytest.mark.parametrize(("file_format", "scale"), [("BMP", 1), ("JPEG", 1), ("PNG", 2)])
    def test_reencoded_frames_are_detected(self, model, dataset, file_format, scale):
        file = io.BytesIO()
        dataset[2]["image"].resize((256 * scale, 192 * scale)).save(file, file_format, quality=90)
        model.trained_frames = frozenset([compute_fingerprint(read_image(file.getvalue()))])
        with pytest.raises(HandBenchError, match=r"trained on frames .* such as frame2"):
            evaluate(model, dataset)
        assert evaluate(model, dataset, allow_training_frames=True, count_cost=False).scored_training_frames
        assert not evaluate(model, dataset.select([0, 1, 3]), count_cost=False).scored_training_frames

    def test_mirrored_frames_and_parsers_are_checked(self, model, dataset):
        model.trained_frames = frozenset([compute_fingerprint(ImageOps.mirror(dataset[2]["image"]))])
        for scored in (model, zoo.HandParser(model)):
            with pytest.raises(HandBenchError, match="such as frame2"):
                evaluate(scored, dataset)

    def test_file_hashes_from_the_first_release_still_count(self, model, dataset):
        file = list(iterate_samples(dataset))[1].image_bytes()
        unrelated = compute_fingerprint(Image.new("RGB", (64, 64), "white"))
        model.trained_frames = frozenset([hashlib.sha256(file).hexdigest()[:16], unrelated])
        with pytest.raises(HandBenchError, match="such as frame1"):
            evaluate(model, dataset)
