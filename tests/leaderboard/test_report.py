import csv
import dataclasses
import io
import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
import typer
from markdown_it import MarkdownIt
from rich.cells import cell_len
from typer.testing import CliRunner

from hand_bench import HandBenchError, get_schema
from hand_bench.data.splits import SplitInfo
from hand_bench.evaluation import bootstrap
from hand_bench.evaluation.accumulator import MetricAccumulator, SampleCounts
from leaderboard.report.cli import report as command

NAMES = [
    "[v2] a_b & 50% #1",
    r"*x* \input{secret} $y$ ~^",
    '=1+1 | <b>"z"</b> `c` --d',
]


def make_result(errors, *, frames=20, schema="sides", at_points=False, images=None, **fields):
    """In each frame, `errors` more pixels of the left hand are missed than that frame's number."""
    accumulator = MetricAccumulator(
        SplitInfo("toy", 1, "test", get_schema(schema), frames, at_points=at_points)
    )
    for frame in range(frames):
        counts = np.zeros_like(accumulator.matrix.counts)
        counts[0, 0], counts[1, 0], counts[1, 1] = 500, 4 * frame + errors, 100 - 4 * frame - errors
        accumulator.add(SampleCounts(f"frame{frame}", counts, b"mask", images))
    return accumulator.make_result(**fields)


@pytest.fixture
def report(tmp_path, monkeypatch):
    """Runs the command on results, which it saves first, and other arguments. Returns what is printed."""
    monkeypatch.chdir(tmp_path)
    app = typer.Typer()
    app.command()(command)

    def run(*arguments):
        texts = [each if isinstance(each, str) else f"r{index}.json" for index, each in enumerate(arguments)]
        for text, each in zip(texts, arguments, strict=True):
            if text is not each:
                each.save(text)
        outcome = CliRunner().invoke(app, texts, catch_exceptions=False)
        assert outcome.exit_code == 0, outcome.output
        return outcome.stdout

    return run


@pytest.fixture
def named():
    return [
        make_result(index, model=name, params=10**6, gflops=2.0 + index, scored_gflops=1.0 + index)
        for index, name in enumerate(NAMES)
    ]


def read_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_interval_is_the_leaderboards_and_the_difference_is_paired(report):
    better, worse = make_result(0), make_result(1)
    first, second = read_csv(report(better, worse, "--format", "csv", "--per-class"))
    weights = bootstrap.draw_weights(better.per_image.ids)
    expected = bootstrap.estimate_miou(better.scored_counts, weights)
    assert [float(first[key]) for key in ("miou", "miou_low", "miou_high")] == pytest.approx(
        expected, abs=1e-6
    )
    assert (first["name"], first["difference"], first["gflops"]) == ("r0", "", "")
    assert float(second["iou_left_hand"]) == pytest.approx(0.61)
    assert float(second["difference"]) == pytest.approx(worse.miou - better.miou, abs=1e-6)
    # The two intervals overlap almost wholly, but the second model is worse on every frame.
    assert float(second["miou_high"]) > better.miou
    assert float(second["difference_low"]) < float(second["difference_high"]) < 0


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        (make_result(0, frames=19), r"different numbers of samples \(20 and 19\)"),
        (make_result(0, schema="hand"), r"schemas differ \(sides and hand\)"),
        (make_result(0, at_points=True), "labelled points"),
        (make_result(0, images=b"other"), "images differ"),
        (dataclasses.replace(make_result(0), digest="0" * 64), "truth masks differ"),
        (dataclasses.replace(make_result(0), split="val"), "splits differ"),
    ],
)
def test_results_that_do_not_rank_together_are_rejected(report, other, reason):
    with pytest.raises(HandBenchError, match=rf"and r2\.json do not rank together: .*{reason}"):
        report(make_result(1), make_result(2, images=b"image"), other)


def test_names_stay_text_in_the_terminal_markdown_and_csv(report, named):
    text = report(*named, make_result(3, model="two\nlines\x1b[2J"))
    assert all(name in text for name in [*NAMES, "two lines?[2J"])
    tokens = MarkdownIt().enable("table").parse(report(*named, "--format", "markdown"))
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for cell in cells for child in cell} == {"text"}
    assert set(NAMES) <= {"".join(child.content for child in cell) for cell in cells}
    assert [row["name"] for row in read_csv(report(*named, "--format", "csv"))] == [
        *NAMES[:2],
        f"'{NAMES[2]}",
    ]


def test_names_in_other_scripts_keep_their_letters_and_their_columns(report):
    names = ["手の解析ネット", "e\u0301", "دست\u200cبند"]
    lines = report(*(make_result(0, model=name) for name in names)).splitlines()[-4:]
    assert all(line.startswith(name) for line, name in zip(lines[1:], names, strict=True))
    assert len(set(map(cell_len, lines))) == 1


def test_latex_escapes_names(report, named):
    assert r"{[}v2{]} a\_b \& 50\% \#1 & " in report(*named, "--format", "latex")


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs TeX and poppler"
)
def test_latex_compiles_with_booktabs_alone(report, named, tmp_path):
    table = report(*named, "--format", "latex", "--per-class")
    page = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{table}\end{{document}}"
    (tmp_path / "paper.tex").write_text(page, encoding="utf-8")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], check=True, capture_output=True)
    text = subprocess.run(["pdftotext", "paper.pdf", "-"], check=True, capture_output=True, text=True).stdout
    assert all(part in text for part in ("[v2]", "& 50% #1", r"\input{secret} $y$", "--d"))


def test_wide_table_continues_below_and_loses_no_class(report, monkeypatch):
    monkeypatch.setenv("COLUMNS", "90")
    lines = report(make_result(0), make_result(1), "--per-class").splitlines()
    assert max(map(len, lines)) <= 90
    assert sum(line.startswith("r1 ") for line in lines) > 1
    assert any("left_hand" in line for line in lines)
    assert any(line.startswith("r1 ") and line.endswith("61.00") for line in lines)


def test_row_names_are_unique_and_show_caveats(report):
    results = (
        make_result(0, model="Net"),
        make_result(1, model="Net", gflops=3, self_reported_cost=True),
        make_result(2, model="Net", refine=True, scored_training_frames=True),
    )
    text = report(*results)
    for part in ("Net (r0.json)", "Net (r1.json)", "Net, refined (includes training frames)", "3.00*"):
        assert part in text
    assert [
        row["name"] for row in read_csv(report(*results[:2], "--name", "A", "--name", "B", "--format", "csv"))
    ] == [
        "A",
        "B",
    ]
    with pytest.raises(HandBenchError, match="--name 3 times"):
        report(*results, "--name", "A")


def test_scores_at_points_are_not_called_miou(report):
    result = make_result(0, at_points=True)
    assert "Point score" in report(result)
    assert "cannot be compared with mIoU" in report(result, "--format", "latex")
    assert "miou" not in report(result, "--format", "csv")


def test_figure_in_each_format(report, named, tmp_path):
    for suffix, start in ((".pdf", b"%PDF"), (".PNG", b"\x89PNG"), (".svg", b"<?xml")):
        report(*named, make_result(4), "--figure", f"figure{suffix}")
        assert (tmp_path / f"figure{suffix}").read_bytes().startswith(start)
    assert {
        *(f"{number}. {name}" for number, name in enumerate(NAMES, 1)),
        "GFLOPs spent on an image",
    } <= set(ElementTree.parse("figure.svg").getroot().itertext())
    report(*named, make_result(4, gflops=9), "--figure", "figure.svg", "--overwrite")
    assert "GFLOPs of one pass at 480x640" in set(ElementTree.parse("figure.svg").getroot().itertext())
    for file, message in (
        ("figure.svg", "exists"),
        ("figure.gif", "must end in"),
        ("new.svg", "No result has a cost"),
    ):
        with pytest.raises(HandBenchError, match=message):
            report(make_result(0), "--figure", file)


def test_every_point_of_a_crowded_figure_is_named(report):
    names = [f"_net{number}" for number in range(22)]
    report(*(make_result(0, model=name, gflops=1) for name in names), "--figure", "figure.svg")
    assert set(names) <= {
        text.rpartition(" ")[2] for text in ElementTree.parse("figure.svg").getroot().itertext()
    }


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_result_saved_by_a_windows_shell_reads_the_same(report, tmp_path, encoding):
    clean = report(make_result(0, model="Net"))
    (tmp_path / "saved.txt").write_text((tmp_path / "r0.json").read_text(), encoding=encoding, newline="\r\n")
    assert report("saved.txt") == clean


def test_invalid_arguments_raise(report, tmp_path):
    (tmp_path / "other.json").write_text(json.dumps({"miou": 1}))
    for arguments, message in (
        (["missing.json"], "missing.json cannot be read"),
        (["other.json"], "other.json is not a result"),
        ([make_result(0), "--dataset", "rhd-finger"], "scored on toy, but --dataset is rhd-finger"),
        (["fingersge"], "Did you mean 'fingerseg'"),
    ):
        with pytest.raises(HandBenchError, match=message):
            report(*arguments)


def test_model_is_scored_on_the_same_frames(report, tmp_path, blocks):
    from PIL import Image

    import hand_bench

    (tmp_path / "data/val/images").mkdir(parents=True)
    for frame in range(2):
        Image.fromarray(get_schema("finger").palette[blocks(frame)]).save(f"data/val/images/{frame}.png")
        hand_bench.write_mask(f"data/val/masks/{frame}.png", blocks(frame))
    perfect = hand_bench.score("data/val/masks", "folder", split="val", root="data", schema="finger")
    first, second = read_csv(report("pidnet-s", perfect, "--root", "data", "--format", "csv"))
    assert (first["name"], first["split"], first["samples"]) == ("pidnet-s.synth", "val", "2")
    assert float(second["difference"]) == pytest.approx(1 - float(first["miou"]), abs=1e-5)


def test_result_files_need_neither_torch_nor_datasets(tmp_path):
    make_result(0, gflops=1).save(tmp_path / "result.json")
    program = """if True:
        import sys
        from leaderboard.report.cli import report
        report(["result.json"])
        print(sorted({"torch", "datasets", "matplotlib"} & set(sys.modules)))
    """
    run = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert run.stdout.endswith("\n[]\n"), run.stdout + run.stderr


def test_columns_are_those_selected(report):
    result = make_result(0)
    header, _, row = report(
        result, "--format", "markdown", "--columns", "mean_accuracy, Hand_mIoU,boundary_iou"
    ).splitlines()[:3]
    assert header == "| Model | Mean accuracy | Hand mIoU | Boundary IoU |"
    assert row == "| r0 | 81.00 | 62.00 | - |"
    (record,) = read_csv(report(result, "--format", "csv", "--columns", "hand_miou"))
    assert (float(record["hand_miou"]), "miou" in record, "params" in record) == (0.62, False, False)
    with pytest.raises(HandBenchError, match="Did you mean 'boundary_iou'"):
        report(result, "--columns", "boundry_iou")


def test_corrupted_results_become_drops_of_their_own_model(report):
    first, second = ({"model": name, "weights_sha256": 64 * name} for name in "ab")
    blur = {"corruption": "blur", "corruption_version": 1}
    results = [make_result(9, **second, **blur), make_result(0, **first), make_result(1, **second)]
    rows = read_csv(report(*results, "--format", "csv"))
    assert [(row["name"], bool(row["drop_blur"])) for row in rows] == [("a", False), ("b", True)]
    drop = [float(rows[1][f"drop_blur{end}"]) for end in ("_low", "", "_high")]
    assert drop == sorted(drop)
    assert drop[1] == pytest.approx(results[2].miou - results[0].miou, abs=1e-6)
    assert "Drop" in report(*results)
    with pytest.raises(HandBenchError, match="does not rank with clean results"):
        report(*results[:2])
    assert "corruption blur v1" in report(results[0], make_result(3, **first, **blur))
