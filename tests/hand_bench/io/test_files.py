import errno
import hashlib
import subprocess
import sys
from contextlib import contextmanager

import pytest

from hand_bench import HandBenchError
from hand_bench.io.files import (
    compute_sha256,
    lock_directory,
    lock_path,
    write_atomically,
    write_directory_atomically,
    write_text,
)


def list_names(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*"))


@contextmanager
def run_other_process(directory, contexts):
    """Holds `contexts` open in another process, which is killed without warning at the end."""
    program = f"from hand_bench.io.files import *\nwith {contexts} as file:\n"
    program += "    (file / 'a' if file.is_dir() else file).write_text('half'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], cwd=directory, **pipes) as process:
        assert process.stdout.readline() == b"\n"
        try:
            yield
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("lock", "contexts", "expected"),
    [
        (lock_path, "lock_path('out'), write_atomically('out')", []),
        (lock_path, "lock_path('out'), write_directory_atomically('out')", []),
        (lock_directory, "lock_directory('out'), write_atomically('out/masks/a.png')", ["out", "out/masks"]),
    ],
)
def test_second_lock_raises_and_killed_process_files_are_removed(tmp_path, lock, contexts, expected):
    with (
        run_other_process(tmp_path, contexts),
        pytest.raises(HandBenchError, match="Another process is writing"),
    ):
        lock(tmp_path / "out").__enter__()
    assert any(".partial" in name for name in list_names(tmp_path))
    with lock(tmp_path / "out"):
        pass
    assert list_names(tmp_path) == expected


def test_locking_keeps_temporary_files_of_other_outputs_and_user_files(tmp_path):
    own = [".notes.partial.txt", "a.partial.png", "poetry.lock"]
    for name in own:
        (tmp_path / name).touch()
    with write_atomically(tmp_path / "other.json") as temporary:
        temporary.write_text("kept")
        with lock_path(tmp_path / "out.json"), lock_directory(tmp_path):
            pass
    assert list_names(tmp_path) == sorted([*own, "other.json"])


def test_lock_through_symbolic_link_raises(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    with lock_path(tmp_path / "out"), pytest.raises(HandBenchError, match="Another process"):
        lock_path(tmp_path / "link/out").__enter__()


@pytest.mark.parametrize("lock", [lock_path, lock_directory])
def test_failed_block_leaves_no_empty_directory(tmp_path, lock):
    with pytest.raises(KeyError), lock(tmp_path / "new/out"):
        raise KeyError
    assert list_names(tmp_path) == []


def test_full_disk_error_names_output_and_keeps_old_file(tmp_path):
    write_text(tmp_path / "result.json", "old")
    with (
        pytest.raises(OSError, match=r"No space expected.*result\.json"),
        write_atomically(tmp_path / "result.json") as file,
    ):
        file.write_text("ne")
        raise OSError(errno.ENOSPC, "No space expected on device")
    assert (tmp_path / "result.json").read_text() == "old"
    assert list_names(tmp_path) == ["result.json"]


def test_conflict_leaves_directory_unchanged(tmp_path):
    write_text(tmp_path / "b", "old")
    with (
        pytest.raises(HandBenchError, match="--overwrite"),
        write_directory_atomically(tmp_path) as directory,
    ):
        write_text(directory / "a", "new")
        write_text(directory / "b", "new")
    assert list_names(tmp_path) == ["b"]


def test_files_and_bytes_have_one_checksum(tmp_path):
    write_text(tmp_path / "a", "hand")
    assert compute_sha256(tmp_path / "a") == compute_sha256(b"hand") == hashlib.sha256(b"hand").hexdigest()


def test_errors_name_output_instead_of_temporary_file(tmp_path):
    with (
        pytest.raises(HandBenchError, match=r"Cannot encode .*/clip.mp4$"),
        write_atomically(tmp_path / "clip.mp4") as path,
    ):
        raise HandBenchError(f"Cannot encode {path}")
    with (
        pytest.raises(FileNotFoundError, match=r"/clip.mp4'$"),
        write_atomically(tmp_path / "clip.mp4") as path,
    ):
        path.read_bytes()
