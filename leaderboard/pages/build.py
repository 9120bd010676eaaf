"""Writing the site and the tables."""

from collections.abc import Sequence
from pathlib import Path

from hand_bench.errors import HandBenchError
from hand_bench.io.files import check_can_overwrite, lock_directory, write_directory_atomically, write_text
from hand_bench.io.output_check import check_outputs
from leaderboard.pages.site import SiteOptions, generate_site_files
from leaderboard.pages.tables import GENERATED, format_boards_as_csv, format_boards_as_markdown
from leaderboard.ranking.boards import Board, make_boards
from leaderboard.submissions import store
from leaderboard.submissions.check import check_board, merge_with_installed

_PAGE_MARKER = "· hand-bench</title>"


def build_site(
    board: Path,
    output_directory: Path,
    options: SiteOptions | None = None,
    *,
    alone: bool = False,
    overwrite: bool = False,
) -> list[Board]:
    """Check a board and write its site, replacing an earlier build in `output_directory`.

    A user's own entries are ranked among the shipped ones, unless `alone`.
    """
    check_outputs([output_directory], [board / store.ENTRIES, board / store.REPRODUCED])
    entries = check_board(board)
    boards = make_boards(entries if alone or store.is_project_board(board) else merge_with_installed(entries))
    contents = dict(generate_site_files(boards, options or SiteOptions()))
    contents[store.TABLE] = format_boards_as_markdown(boards).encode()
    contents["leaderboard.csv"] = format_boards_as_csv(boards).encode()
    with lock_directory(output_directory):
        overwrite = overwrite or _has_marker(output_directory / "index.html", _PAGE_MARKER)
        stale = [
            path
            for page in [*output_directory.glob("boards/*.html"), *output_directory.glob("entries/*/*.html")]
            if page.relative_to(output_directory).as_posix() not in contents
            and _has_marker(page, _PAGE_MARKER)
            for pattern in (".html", "-[0-3].jpg", "-ti1k-[0-3].jpg", "-truth-[0-3].jpg")
            for path in page.parent.glob(page.stem + pattern)
        ]
        with write_directory_atomically(output_directory, overwrite=overwrite, stale=stale) as directory:
            for name, data in contents.items():
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                (directory / name).write_bytes(data)
    return boards


def format_public_table(entries: Sequence[store.StoredEntry]) -> str:
    """Return the table that is committed beside the entries, without those on a user's own data."""
    return format_boards_as_markdown(make_boards([stored for stored in entries if stored.is_public]))


def write_table(board: Path, *, overwrite: bool = False) -> Path:
    path = board / store.TABLE
    check_outputs([path], [board / store.ENTRIES, board / store.REPRODUCED])
    check_can_overwrite(path, overwrite or _has_marker(path, GENERATED))
    write_text(path, format_public_table(check_board(board)))
    return path


def check_table(board: Path) -> Path:
    path, expected = board / store.TABLE, format_public_table(check_board(board))
    if not path.is_file() or path.read_bytes().replace(b"\r\n", b"\n") != expected.encode():
        raise HandBenchError(f"{path} is stale. Run `hand-bench leaderboard table` and commit it.")
    return path


def _has_marker(path: Path, marker: str) -> bool:
    return path.is_file() and marker.encode() in path.read_bytes()
