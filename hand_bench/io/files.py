"""Listing and hashing files, and writing them so that none is lost or left incomplete."""

import errno
import hashlib
import itertools
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePath

from hand_bench.errors import HandBenchError
from hand_bench.io.output_check import check_outputs

StrPath = str | os.PathLike[str]

_SYSTEM_NAMES = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")
_DIRECTORY_LOCK = ".lock"


def get_cache_directory() -> Path:
    """The directory of caches and of prepared datasets' settings."""
    import platformdirs

    return Path(os.environ.get("HAND_BENCH_HOME") or platformdirs.user_cache_dir("hand-bench")).expanduser()


def is_system_file(relative_path: PurePath) -> bool:
    """Whether a path is hidden, or was created by an operating system or an editor."""
    return any(part.startswith(".") or part.lower() in _SYSTEM_NAMES for part in relative_path.parts)


def list_files(directory: Path, suffixes: tuple[str, ...], *, recursive: bool = False) -> list[Path]:
    """A directory's files with these lower-case suffixes, sorted, without hidden and system files."""
    return sorted(
        path
        for path in (directory.rglob("*") if recursive else directory.iterdir())
        if path.suffix.lower() in suffixes
        and not is_system_file(path.relative_to(directory))
        and not path.is_dir()
    )


def compute_sha256(source: StrPath | bytes) -> str:
    """The SHA-256 of a file or of bytes, in hexadecimal."""
    if isinstance(source, bytes):
        return hashlib.sha256(source).hexdigest()
    with Path(source).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_can_overwrite(path: StrPath, overwrite: bool) -> None:
    """Raise if the file `path` exists and `overwrite` is false, or if it is a directory."""
    if Path(path).is_dir():
        raise HandBenchError(f"{path} is a directory. Give a file name.")
    if Path(path).exists() and not overwrite:
        raise HandBenchError(f"{path} exists. Choose another name, or pass --overwrite.")


@contextmanager
def lock_path(path: StrPath, *, wait: bool = False) -> Iterator[None]:
    """Lock an output for the block. A second lock raises, even in the same process, unless it may `wait`."""
    path = Path(path).resolve()
    with _hold_lock(path.with_name(f"{_get_prefix(path)}.lock"), path, wait):
        remove_paths(path.parent.glob(f"{_get_prefix(path)}.*.partial*"))  # from a killed process
        yield


@contextmanager
def lock_output_file(
    path: StrPath | None, overwrite: bool, sources: Iterable[StrPath | None] = ()
) -> Iterator[None]:
    """Check an optional output file against `sources` and `overwrite`, and lock it for the block."""
    if path is None:
        yield
        return
    check_outputs([path], sources)
    with lock_path(path):
        check_can_overwrite(path, overwrite)
        yield


@contextmanager
def lock_directory(directory: StrPath) -> Iterator[None]:
    """Create and lock an output directory. It is removed again if the block fails and leaves it empty."""
    directory = _check_directory(Path(directory))
    was_killed = (directory / _DIRECTORY_LOCK).exists()
    with _hold_lock(directory / _DIRECTORY_LOCK, directory, wait=False):
        remove_paths(directory.rglob(f".{'[0-9a-f]' * 12}.*partial*") if was_killed else ())
        yield


@contextmanager
def write_atomically(path: StrPath) -> Iterator[Path]:
    """A temporary path with the same suffix, which is renamed to `path` if the block succeeds."""
    with _create_temporary_path(Path(path), Path(path).parent) as temporary:
        yield temporary
        temporary.replace(path)


def write_bytes(path: StrPath, data: bytes | memoryview) -> None:
    """Write a whole file or nothing."""
    with write_atomically(path) as temporary:
        temporary.write_bytes(data)


def write_text(path: StrPath, text: str) -> None:
    """Write a whole UTF-8 file or nothing."""
    write_bytes(path, text.encode())


@contextmanager
def write_directory_atomically(
    directory: StrPath, *, overwrite: bool = False, stale: Iterable[Path] = ()
) -> Iterator[Path]:
    """A temporary directory whose files move into `directory` if the block succeeds.

    Other files in `directory` stay. One with the same name and other contents needs `overwrite`.
    The `stale` files and directories of an earlier output are removed only once the new one is complete.
    """
    directory = _check_directory(Path(directory).resolve())
    with _create_temporary_path(
        directory, directory if directory.exists() else directory.parent
    ) as temporary:
        temporary.mkdir()
        yield temporary
        targets = {
            new: directory / new.relative_to(temporary) for new in temporary.rglob("*") if new.is_file()
        }
        for new, target in targets.items():
            if not (target.is_file() and (overwrite or compute_sha256(target) == compute_sha256(new))):
                check_can_overwrite(target, overwrite)
        remove_paths(stale)
        if not directory.exists():
            temporary.rename(directory)
            return
        for new, target in targets.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            new.replace(target)


def remove_paths(paths: Iterable[Path]) -> None:
    """Remove files and directory trees, if they exist. A symbolic link is removed, never followed."""
    for path in list(paths):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _check_directory(directory: Path) -> Path:
    if directory.exists() and not directory.is_dir():
        raise HandBenchError(f"{directory} is a file. Give a directory.")
    return directory


def _get_prefix(path: Path) -> str:
    """The hidden, fixed-length start of the names of an output's lock and temporary files."""
    return f".{compute_sha256(os.fsencode(path.name))[:12]}"


@contextmanager
def _create_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and its parents. If the block fails, remove the new ones that are empty."""
    created = list(itertools.takewhile(lambda path: not path.exists(), (directory, *directory.parents)))
    directory.mkdir(parents=True, exist_ok=True)
    try:
        yield
    except BaseException:
        with suppress(OSError):
            for path in created:
                path.rmdir()
        raise


@contextmanager
def _hold_lock(lock: Path, output: Path, wait: bool) -> Iterator[None]:
    import filelock  # slow to import, and commands that only read never need it

    with _create_directory(lock.parent), ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(lock, timeout=-1 if wait else 0, thread_local=False))
        except filelock.Timeout as error:
            raise HandBenchError(
                f"Another process is writing {output}. Wait for it, or choose another name."
            ) from error
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(output)) from error
        try:
            yield
        finally:
            with suppress(OSError):  # on Windows, filelock removes it after the release
                lock.unlink()


@contextmanager
def _create_temporary_path(output: Path, parent: Path) -> Iterator[Path]:
    """A unique path in `parent` that is removed after the block. Errors name `output` in its place."""
    temporary = parent / f"{_get_prefix(output)}.{os.urandom(4).hex()}.partial{output.suffix}"
    parent.mkdir(parents=True, exist_ok=True)
    try:
        yield temporary
    except HandBenchError as error:
        if str(temporary) in str(error):
            raise HandBenchError(str(error).replace(str(temporary), str(output))) from error
        raise
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EFBIG) or (error.errno and temporary.name in str(error)):
            file_name = str(error.filename or output).replace(str(temporary), str(output))
            raise OSError(error.errno, error.strerror, file_name) from error
        raise
    finally:
        with suppress(OSError):
            remove_paths([temporary])
