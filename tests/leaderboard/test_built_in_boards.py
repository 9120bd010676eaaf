import dataclasses
from collections import Counter

import numpy as np
import pytest

import hand_bench
from hand_bench import ConfusionMatrix, HandBenchError, Result
from hand_bench.data.splits import iterate_samples
from hand_bench.evaluation.result import PerImage, compute_image_totals, compute_scores
from leaderboard.pages.build import build_site


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    """A directory with `predictions/`, the truth shifted sideways, and their result; and the split."""
    directory = tmp_path_factory.mktemp("scored")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HAND_BENCH_HOME", str(directory / "home"))
        split = hand_bench.load("synth-finger", split="test")
    for sample in iterate_samples(split):
        shifted = np.roll(sample.mask(), 2, 1)
        hand_bench.write_mask(
            directory / f"predictions/{sample.id}.png", np.where(shifted == 255, 0, shifted)
        )
    hand_bench.score(directory / "predictions", split).save(directory / "result.json")
    return directory, split


@pytest.fixture
def result(scored):
    return Result.load(scored[0] / "result.json")


def test_an_outside_entry_gets_overlays_and_a_breakdown(cli, scored, board, result, tmp_path):
    directory, split = scored
    options = ["--name", "Shifted", "--predictions", directory / "predictions", "--board", board]
    assert cli("leaderboard", "submit", directory / "result.json", *options)[0] == 0
    [row] = build_site(board, tmp_path / "site", alone=True)[0].rows
    assert len(list((tmp_path / "site").glob("*/**/*.jpg"))) == 8
    for column in ("skin_tone", "hand_size", "view"):
        large = {name: frames for name, frames in Counter(split[column]).items() if frames >= 15}
        assert {group.name: group.frames for group in row.group_scores if group.attribute == column} == large
    group = row.group_scores[0]
    matrix = ConfusionMatrix(14)
    for sample in iterate_samples(split):
        if sample.row["skin_tone"] == group.name:
            prediction = hand_bench.read_mask(directory / f"predictions/{sample.id}.png")
            matrix.update(truth=sample.mask(), prediction=prediction)
    assert group.score.miou == pytest.approx(matrix.miou)


def test_samples_must_be_the_scored_predictions(cli, scored, board, tmp_path):
    directory, split = scored
    for sample in iterate_samples(split.select(range(0, len(split), 25))):
        hand_bench.write_mask(tmp_path / f"truth/{sample.id}.png", sample.mask() % 255)
    options = ["--name", "Shifted", "--predictions", tmp_path / "truth", "--board", board]
    assert (
        "not the prediction that was scored"
        in cli("leaderboard", "submit", directory / "result.json", *options)[2]
    )


@pytest.mark.parametrize(("field", "cause"), [("digest", "test masks"), ("image_digest", "test images")])
def test_a_wrong_digest_is_rejected(board, result, enter, field, cause):
    with pytest.raises(HandBenchError, match=f"digest is not that of the {cause}"):
        enter(board, "Net", dataclasses.replace(result, **{field: "0" * 64}))


def test_consistent_counts_of_another_truth_are_rejected(board, result, enter):
    matrix, counts, schema = result.matrix, result.image_counts, hand_bench.get_schema("finger")
    added = np.diag(np.arange(14) == 2) * 1000
    matrix.counts += added
    counts[0] += compute_image_totals(added)
    padded = dataclasses.replace(
        result,
        confusion=matrix.counts.tolist(),
        per_image=PerImage.pack(result.per_image.ids, counts),
        **compute_scores(matrix, schema.names, schema.hand_ids),
    )
    with pytest.raises(HandBenchError, match="true pixels of left_thumb"):
        enter(board, "Net", padded)


def test_a_partial_run_is_rejected(board, make_result, enter):
    with pytest.raises(HandBenchError, match="partial run"):
        enter(board, "Net", make_result(dataset="synth-finger"))
