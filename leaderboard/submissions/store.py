"""A board's directory: `entries/<board>/<name>.json`, and attestations at the same paths in `reproduced/`."""

from dataclasses import dataclass
from pathlib import Path

from hand_bench.errors import HandBenchError
from hand_bench.io.files import is_system_file
from leaderboard.submissions.entry import Attestation, Entry, read_document
from leaderboard.submissions.ground_truth import get_benchmark

ENTRIES, REPRODUCED, TABLE = "entries", "reproduced", "leaderboard.md"
INSTALLED = Path(__file__).parent.parent
"""The board that ships in the package."""


@dataclass(frozen=True)
class StoredEntry:
    """An entry with its path and its attestation."""

    path: Path
    entry: Entry
    attestation: Attestation | None = None
    local: bool = False
    """Whether it is a user's own entry, shown among the shipped ones."""

    @property
    def status(self) -> str:
        return "reproduced" if self.attestation else "self-reported"

    @property
    def budget(self) -> int | None:
        return self.attestation.budget if self.attestation else self.entry.budget

    @property
    def is_public(self) -> bool:
        """Whether it is on a benchmark dataset. Entries on a user's own data are never published."""
        return get_benchmark(self.entry.result.dataset) is not None


def is_project_board(board: Path) -> bool:
    return (board / "published.toml").exists()


def get_entry_path(board: Path, entry: Entry) -> Path:
    return board / ENTRIES / f"{entry.key}.json"


def get_attestation_path(board: Path, entry: Entry) -> Path:
    return board / REPRODUCED / f"{entry.key}.json"


def find_files(directory: Path) -> list[Path]:
    paths = (path for path in directory.rglob("*") if not path.is_dir())
    return sorted(
        (path for path in paths if not is_system_file(path.relative_to(directory))), key=Path.as_posix
    )


def load_entry(board: Path, path: Path) -> StoredEntry:
    entry, attestation = read_document(Entry, path), None
    if path != get_entry_path(board, entry):
        raise HandBenchError(
            f"{path} is misplaced or a duplicate: an entry of its name and dataset belongs at "
            f"{get_entry_path(board, entry)}. Move or remove it."
        )
    attestation_path = get_attestation_path(board, entry)
    if attestation_path.exists():
        attestation = read_document(Attestation, attestation_path)
        if attestation.entry_sha256 != entry.sha256:
            raise HandBenchError(
                f"{path} was edited after it was reproduced. Restore it, or run `reproduce` again."
            )
    return StoredEntry(path, entry, attestation)


def load_installed_entries() -> list[StoredEntry]:
    """The entries that ship in the package."""
    return [load_entry(INSTALLED, path) for path in find_files(INSTALLED / ENTRIES)]
