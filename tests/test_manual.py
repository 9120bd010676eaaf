"""Runs the examples in the README and in docs/, page by page, each page in a folder of its own.

Run as a script, this file stands in for the `hand-bench` command. It cuts training to two steps, and only
checks the options of commands that need a network, a camera, a GPU or a dataset that is not built in.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OUT_OF_REACH = re.compile(
    r"hf://|--camera|--recipe (fasthand-gpu|joint-head)|runs/fasthand|"
    r"\brhd-|\b(push|ge-real|ipn-finger|ti1k|vera-hand|reproduce|refresh)\b"
)
BLOCK = re.compile(r"^( *)```(sh|bash|python)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
# Lines that install, test, or run a benchmark or a script are passed over.
PRELUDE = f"""
hand-bench() {{ '{sys.executable}' '{__file__}' "$@"; }}
torchrun() {{ shift 4; hand-bench "$@"; }}
python() {{ [ "$1" != -c ] || '{sys.executable}' "$@"; }}
pip() {{ :; }}
uv() {{ :; }}
pytest() {{ :; }}
RHD=RHD_published_v2
"""


def examples(page):
    for indent, language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        yield language, re.sub(f"^{indent}", "", code, flags=re.MULTILINE)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


@pytest.fixture
def workplace(tmp_path):
    """A folder with the photos and the video that the examples name."""
    import cv2

    from hand_bench.render import render_scene

    (tmp_path / "photos").mkdir()
    video = cv2.VideoWriter(str(tmp_path / "clip.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 10, (160, 120))
    for seed in range(16):
        pixels = render_scene(seed, (120, 160)).image[..., ::-1].copy()
        cv2.imwrite(str(tmp_path / f"photos/{seed}.jpg"), pixels)
        video.write(pixels)
    video.release()
    cv2.imwrite(str(tmp_path / "photo.jpg"), pixels)
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name)
def test_examples_run(page, workplace):
    for language, code in examples(page):
        if language == "python" and OUT_OF_REACH.search(code):
            compile(code, page.name, "exec")
            continue
        if named := re.match(r"# (\w+\.py)\n", code):  # later examples on the page use this file
            (workplace / named[1]).write_text(code, encoding="utf-8")
        command = [sys.executable, "-c", code] if language == "python" else ["bash", "-ec", PRELUDE + code]
        environment = {**os.environ, "HF_HUB_OFFLINE": "1"}
        run = subprocess.run(command, cwd=workplace, env=environment, capture_output=True, text=True)
        assert run.returncode == 0, f"{code}\n{run.stderr}"


def check_options(arguments):
    import typer

    from hand_bench.cli.shell import app

    command = typer.main.get_command(app)
    while hasattr(command, "get_command"):
        command = command.get_command(None, arguments.pop(0))
    command.make_context("hand-bench", arguments)


def stand_in(arguments):
    from hand_bench.cli.shell import main

    if OUT_OF_REACH.search(" ".join(arguments)) or arguments[:2] == ["leaderboard", "table"]:
        return check_options(arguments)
    if arguments[0] in ("train", "compare"):
        for budget in {"--minutes", "--steps"} & set(arguments):
            del arguments[arguments.index(budget) : arguments.index(budget) + 2]
        arguments += ["--steps", "2", "--validations", "0"]
    if "--corrupt" in arguments:  # seven passes over the split
        arguments += ["--split", "test[:16]"]
    if arguments[0] == "annotate":
        arguments.append("--no-open")
    if arguments[0] == "evaluate" and "folder" in arguments:  # nobody has corrected the drafts
        arguments.append("--allow-model-labelled")
    return main(arguments)


if __name__ == "__main__":
    stand_in(sys.argv[1:])
