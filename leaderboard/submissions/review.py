"""Checking a pull request from a fork. Its files are read from git as data, and never checked out."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from hand_bench.errors import HandBenchError, format_truncated_list
from leaderboard.submissions import store
from leaderboard.submissions.check import check_board
from leaderboard.submissions.entry import MAX_FILE_BYTES

MAX_ENTRIES = 50
_BOARD = "leaderboard"
_TABLE = f"{_BOARD}/{store.TABLE}"
_ENTRY = re.compile(rf"{_BOARD}/{store.ENTRIES}/[a-z0-9-]+/[a-z0-9-]+\.json")
_NEW_PLAIN_FILE = re.compile(r":000000 100(?:644|755) 0+ ([0-9a-f]+) A")


def review_commit(head: str, format_table: Callable[[Sequence[store.StoredEntry]], str]) -> list[str]:
    """Return the entries that commit `head` adds to the checked-out branch. Raise if it may not be merged.

    `format_table` generates the Markdown table, to which an edited table must be equal.
    """
    fields = _run_git("diff", "--raw", "--no-abbrev", "--no-renames", "-z", f"HEAD...{head}", "--")
    parts = fields.decode(errors="replace").split("\0")[:-1]
    changes = dict(zip(parts[1::2], parts[::2], strict=True))
    if attested := _select_paths(store.REPRODUCED, changes):
        raise HandBenchError(
            f"Only maintainers record a reproduction. Revert {format_truncated_list(attested)}."
        )
    edits_table = bool(_select_paths(store.TABLE, changes))
    if not _select_paths(store.ENTRIES, changes):
        # A change to code may change the table. The test workflow checks that with the changed code.
        if not edits_table or any(name.endswith((".py", ".toml")) for name in changes):
            return []
        changes = {name: change for name, change in changes.items() if name.casefold() == _TABLE}
    changes.pop(_TABLE, None)
    if len(changes) > MAX_ENTRIES:
        raise HandBenchError(f"A submission has at most {MAX_ENTRIES} entries, got {len(changes)}. Split it.")
    board = Path(_run_git("rev-parse", "--show-cdup").decode().strip(), _BOARD)
    with tempfile.TemporaryDirectory() as directory:
        for part in (store.ENTRIES, store.REPRODUCED):
            if (board / part).exists():
                shutil.copytree(board / part, Path(directory, _BOARD, part))
        for name, change in changes.items():
            _add_file(Path(directory), name, change)
        try:
            checked = check_board(Path(directory, _BOARD))
        except HandBenchError as error:
            raise HandBenchError(str(error).replace(f"{directory}/", "")) from error
    entries = {stored.path.relative_to(directory).as_posix(): stored for stored in checked}
    if private := [name for name in changes if not entries[name].is_public]:
        raise HandBenchError(f"Results on your own data stay local. Revert {format_truncated_list(private)}.")
    if edits_table:
        # Entries that were merged after the fork are not in the fork's table.
        tree = _run_git("ls-tree", "-rz", "--name-only", "--full-tree", head).decode(errors="replace")
        expected = format_table([entries[name] for name in tree.split("\0") if name in entries])
        if _TABLE not in tree.split("\0") or _run_git("show", f"{head}:{_TABLE}") != expected.encode():
            raise HandBenchError(
                f"{_TABLE} is not the generated table. Merge the base branch and run "
                "`hand-bench leaderboard table`, or revert that file."
            )
    return sorted(changes)


def _add_file(directory: Path, name: str, change: str) -> None:
    added, target = _NEW_PLAIN_FILE.fullmatch(change), directory / name
    if not (added and _ENTRY.fullmatch(name)) or target.exists():
        raise HandBenchError(
            f"A submission only adds files that `submit` wrote, but this one changes {name!r}. "
            "Send other changes in a separate pull request."
        )
    if int(_run_git("cat-file", "-s", added[1])) > MAX_FILE_BYTES:
        raise HandBenchError(f"{name} exceeds the limit of {MAX_FILE_BYTES >> 20} MB.")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(_run_git("cat-file", "blob", added[1]))


def _select_paths(child_name: str, changes: dict[str, str]) -> list[str]:
    # Case-insensitive, since macOS and Windows check `Reproduced/` out into `reproduced/`.
    return [repr(name) for name in changes if name.casefold().split("/")[:2] == [_BOARD, child_name]]


def _run_git(*arguments: str) -> bytes:
    process = subprocess.run(["git", *arguments], capture_output=True)
    if process.returncode:
        cause = process.stderr.decode(errors="replace").partition("\n")[0]
        raise HandBenchError(
            f"git {arguments[0]} failed ({cause}). Fetch the commit, and run this in a clone."
        )
    return process.stdout
