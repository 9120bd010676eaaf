import json
import shutil

import pytest

from hand_bench import HandBenchError
from leaderboard.submissions.check import check_board


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"result": {"miou": 0.99}}, "miou is 0.99, but the counts give"),
        ({"result": {"confusion": [[9, 0, 0], [0, 9, 0], [0, 0, 9]]}}, "do not add up"),
        ({"result": {"format": 99}}, "has format 99"),
        ({"result": {"dataset_version": 2}}, "version 2 of rhd-sides"),
        ({"result": {"scored_training_frames": True}}, "trained on"),
        ({"result": {"model_labelled_truth": True}}, "model-labelled"),
        ({"result": {"versions": {"a": "\ud800"}}}, "not printable"),
        ({"result": {"at_points": True}}, "is scored on full masks"),
        ({"weights": "hf://a/b; rm x"}, "weights: String should match"),
        ({"format": 2}, "has format 2"),
        ({"standing": "reproduced"}, "standing: Extra inputs"),
        ({"links": ["javascript:alert(1)"]}, "not a web address"),
        ({"name": "Another"}, "misplaced"),
        ({"samples": {"../x": ""}}, "not the frames that this board shows"),
    ],
)
def test_an_edit_is_rejected_with_its_cause(cli, board, make_result, enter, edit, changes, cause):
    path = enter(board, "Net", make_result())
    edit(path, **changes)
    status, _, err = cli("leaderboard", "check", "--board", board)
    assert status == 1 and cause in err and path.name in err


def test_a_partial_run_cannot_join_a_full_board(board, make_result, enter, edit):
    path = enter(board, "Net", make_result())
    edit(path, result={"partial": False})
    path.parent.rename(board / "entries/rhd-sides")
    with pytest.raises(HandBenchError, match="30 of the 2,728 samples"):
        check_board(board)


def test_only_the_test_split_is_ranked(board, make_result, enter):
    with pytest.raises(HandBenchError, match="Only 'test' is ranked"):
        enter(board, "Net", make_result(split="train"))


def test_a_copied_digest_is_reported_for_the_self_reported_entry(board, make_result, enter, edit):
    ours = make_result()
    enter(board, "Z", ours, reproduced=True)
    path = enter(board, "A", make_result(truth_seed=1))
    edit(path, result={"digest": ours.digest})
    with pytest.raises(HandBenchError, match=f"{path.name} has the digest of"):
        check_board(board)


def test_every_error_is_listed(board, make_result, enter):
    path = enter(board, "Net", make_result())
    shutil.copy(path, path.with_name("copy.json"))
    make_result().save(path.with_name("result.json"))
    path.with_name("cut.json").write_text(path.read_text()[:50])
    path.with_name("huge.json").write_bytes(b" " * 5 * 2**20)
    path.with_name(".DS_Store").write_text("x")
    with pytest.raises(HandBenchError) as error:
        check_board(board)
    causes = ["duplicate", "cannot be read as JSON", "past the limit", "leaderboard submit"]
    assert all(cause in line for cause, line in zip(causes, str(error.value).splitlines(), strict=True))


def test_an_attestation_holds_for_the_contents_however_they_are_saved(board, make_result, enter, edit):
    path = enter(board, "Net", make_result(), reproduced=True)
    path.write_text(json.dumps(json.loads(path.read_text()), indent=4), "utf-8-sig", newline="\r\n")
    assert check_board(board)[0].status == "reproduced"
    path.write_text(path.read_text("utf-8-sig"))
    edit(path, compute="none at all")
    with pytest.raises(HandBenchError, match="edited after it was reproduced"):
        check_board(board)
    path.unlink()
    with pytest.raises(HandBenchError, match="attests a missing entry"):
        check_board(board)


def test_a_weights_hash_gives_no_status(board, make_result, enter):
    enter(board, "Ours", make_result(weights_sha256="a" * 64), reproduced=True)
    enter(board, "Submitted", make_result(seed=1, weights_sha256="a" * 64, model="fingerseg.synth"))
    assert [stored.status for stored in check_board(board)] == ["reproduced", "self-reported"]


def test_only_reproduced_models_may_have_equal_counts(board, make_result, enter):
    enter(board, "A", make_result(weights_sha256="a" * 64), reproduced=True)
    enter(board, "B", make_result(weights_sha256="b" * 64), reproduced=True)
    with pytest.raises(HandBenchError, match="duplicate"):
        enter(board, "C", make_result(weights_sha256="c" * 64))


@pytest.mark.parametrize("errors", [0, 0.001, 0.03])
def test_ground_truth_and_near_copies_of_it_are_rejected(board, make_result, enter, errors):
    with pytest.raises(HandBenchError, match="predictions are the ground truth"):
        enter(board, "Net", make_result(errors))


def test_a_corrupted_result_never_ranks(board, make_result, enter):
    with pytest.raises(HandBenchError, match="corruption 'blur'"):
        enter(board, "Net", make_result(corruption="blur", corruption_version=1))
