"""The files of a directory or a zip, read in place through one interface."""

import os
import zipfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath

from hand_bench.data.locations import describe_location, make_address, open_zip, read_location
from hand_bench.errors import HandBenchError
from hand_bench.io.files import is_system_file


@dataclass(frozen=True)
class SourceFile:
    relative: PurePosixPath
    location: str
    """What `datasets` and `read_location` open: an absolute path, or the address of a zip member."""
    version: str
    """Its location with its size and time or CRC, which change whenever its contents do."""

    @property
    def suffix(self) -> str:
        return self.relative.suffix.lower()

    def read(self, max_bytes: int = -1) -> bytes:
        return read_location(self.location, max_bytes)

    def read_text(self) -> str:
        try:
            return self.read().decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise HandBenchError(f"{self} is not UTF-8 text. Save it again as UTF-8.") from error

    def __str__(self) -> str:
        return describe_location(self.location)


def list_source_files(root: Path, below: str = "") -> list[SourceFile]:
    """List the files of a directory or zip, or of the subdirectory `below`, without hidden files."""
    root = root.expanduser().resolve()
    if not root.exists():
        raise HandBenchError(f"{root} does not exist.")
    files = _list_directory_files(root, below) if root.is_dir() else _list_zip_files(root)
    return sorted(files, key=lambda file: file.location)


def list_safe_members(archive: zipfile.ZipFile, name: object) -> dict[PurePosixPath, zipfile.ZipInfo]:
    """Return an archive's files by path. Raise if one would be unpacked outside the target directory."""
    members = {}
    for member in archive.infolist():
        path = PurePosixPath(member.filename.replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts or PureWindowsPath(member.filename[:2]).drive:
            raise HandBenchError(f"{name} holds {member.filename!r}, which points outside the archive.")
        if not member.is_dir() and not is_system_file(path):
            members[path] = member
    return members


def _raise_unreadable(error: OSError) -> None:
    """`os.walk` would skip such a directory and its frames silently."""
    if not isinstance(error, FileNotFoundError):
        raise HandBenchError(f"{error.filename} cannot be listed: {error.strerror}.") from error


def _list_directory_files(root: Path, below: str) -> list[SourceFile]:
    files, ancestors_of = [], dict[Path, set[Path]]()
    for directory, subdirectories, names in os.walk(
        root / below, onerror=_raise_unreadable, followlinks=True
    ):
        real, ancestors = Path(directory).resolve(), ancestors_of.get(Path(directory).parent, set())
        if real in ancestors:  # a symbolic link cycle
            subdirectories.clear()
            continue
        ancestors_of[Path(directory)] = {*ancestors, real}
        subdirectories[:] = sorted(name for name in subdirectories if not is_system_file(PurePosixPath(name)))
        parent = PurePosixPath(Path(directory).relative_to(root).as_posix())
        for name in names:
            if not is_system_file(PurePosixPath(name)):
                path = Path(directory, name)
                stat = path.stat() if path.exists() else path.lstat()
                version = f"{path}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"
                files.append(SourceFile(parent / name, str(path), version))
    return files


def _list_zip_files(archive: Path) -> list[SourceFile]:
    try:
        members = list_safe_members(open_zip(archive), archive)
    except zipfile.BadZipFile as error:
        raise HandBenchError(
            f"{archive} is not a directory or a complete zip. Was its download interrupted?"
        ) from error
    return [
        SourceFile(
            path, make_address(str(archive), member.filename), f"{path}:{member.file_size}:{member.CRC}"
        )
        for path, member in members.items()
    ]
