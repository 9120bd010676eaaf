import importlib.metadata
import io
import os
import subprocess
import sys

import pytest

from hand_bench.cli import shell

COMMANDS = [entry.name for entry in importlib.metadata.entry_points(group="hand_bench.commands")]


def run_command(directory, *arguments, **environment):
    command = [sys.executable, "-m", "hand_bench", *arguments]
    return subprocess.run(
        command, cwd=directory, env=os.environ | environment, capture_output=True, text=True
    )


def test_user_files_do_not_shadow_packages(tmp_path):
    for name in ("zoo", "leaderboard", "typer"):
        (tmp_path / f"{name}.py").write_text("MODELS = {}\n")
    run = run_command(tmp_path, "--help")
    assert run.returncode == 0, run.stderr
    assert all(command in run.stdout for command in COMMANDS)


@pytest.mark.parametrize("file", ["zoo.py", "zoo/__init__.py"])
def test_error_names_pythonpath_file_that_shadows_package(tmp_path, file):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("MODELS = {}\n")
    run = run_command(tmp_path, "models", PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]))
    assert run.stderr.startswith(f"Error: {tmp_path / file} hides"), run.stderr


def test_mistyped_command_suggests_nearest(tmp_path):
    run = run_command(tmp_path, "evalute", COLUMNS="100")
    assert run.returncode == 2
    assert "Did you mean 'evaluate'?" in run.stderr


@pytest.mark.parametrize(("requested", "expected"), [("", "親指".encode()), ("cp1252", rb"\u89aa\u6307")])
def test_output_redirected_under_cp1252_keeps_chinese_text(monkeypatch, requested, expected):
    monkeypatch.setenv("PYTHONIOENCODING", requested)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(file := io.BytesIO(), "cp1252"))
    monkeypatch.setattr(shell, "app", lambda *_, **__: print("親指", end="", flush=True))
    shell.main([])
    assert file.getvalue() == expected


@pytest.mark.parametrize("command", ["stats synth-finger", "train dabnet --dataset synth-finger --out run"])
def test_light_install_gets_install_hint_instead_of_traceback(tmp_path, command):
    program = "import sys; from hand_bench.cli.shell import main\n"
    program += "sys.modules |= dict.fromkeys(['torch', 'numba', 'datasets', 'pandas', 'matplotlib']); main()"
    run = subprocess.run(
        [sys.executable, "-c", program, *command.split()], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.returncode == 1
    assert run.stderr.startswith("Error: This needs ") and run.stderr.endswith("pip install .`.\n")
