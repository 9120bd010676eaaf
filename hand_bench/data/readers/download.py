"""Extracting some of a remote zip's files."""

import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import IO
from urllib.parse import quote

import aiohttp
import fsspec

from hand_bench.data.locations import check_size
from hand_bench.data.readers.files import list_safe_members
from hand_bench.errors import HandBenchError
from hand_bench.io.files import lock_directory, write_atomically, write_bytes
from hand_bench.runtime.terminal import stderr, track_progress

REQUEST_BYTES = 8 * 2**20

MemberFilter = Callable[[PurePosixPath], bool]

_ERRORS = (OSError, EOFError, ValueError, RuntimeError, aiohttp.ClientError, zipfile.BadZipFile, zlib.error)


def fetch_members(
    url: str, target: Path, is_selected: MemberFilter, *, by_ranges: bool, archive_bytes: int | None = None
) -> None:
    """Extract the members that `is_selected` accepts into `target`.

    With `by_ranges`, only their parts of the zip are fetched, and a second call fetches only what the
    first one left. Otherwise, or if the server serves no ranges, the whole zip is downloaded first.
    """
    timeout = aiohttp.ClientTimeout(sock_connect=60, sock_read=120)  # by default, 5 minutes for a whole file
    # A signature covers the URL as it is spelled, so only characters that no URL may hold are quoted.
    options = {"trust_env": True, "timeout": timeout, "requote_redirect_url": False}
    http = fsspec.filesystem("http", client_kwargs=options, encoded=True, skip_instance_cache=True)
    quoted_url, is_resumable = quote(url, safe="%/:?#[]@!$&'()*+,;="), False
    try:
        with lock_directory(target):
            if by_ranges:
                with http.open(quoted_url, cache_type="readahead", block_size=REQUEST_BYTES) as remote:
                    if archive_bytes not in (None, remote.size):
                        raise HandBenchError(
                            f"{url} has {remote.size} bytes, not the published {archive_bytes}."
                        )
                    if is_resumable := _supports_ranges(remote):
                        return _extract_members(remote, url, target, is_selected)
            with write_atomically(target / "archive.zip") as temporary, stderr.status("Downloading"):
                http.get_file(quoted_url, str(temporary))
                with temporary.open("rb") as file:
                    _extract_members(file, url, target, is_selected)
            (target / "archive.zip").unlink()
    except _ERRORS as error:
        cause = error.__cause__ or error
        hint = (
            "Run the command again to resume"
            if is_resumable and target.exists()
            else "Check the URL and the connection"
        )
        raise HandBenchError(
            f"Downloading {url} failed: {str(cause).rstrip('.') or type(cause).__name__}. {hint}, or fetch "
            "the zip yourself and give its path."
        ) from error


def _supports_ranges(remote: IO[bytes]) -> bool:
    try:
        remote.seek(-1, 2)
        remote.read(1)
    except ValueError:  # how fsspec reports a server without ranges
        return False
    return True


def _extract_members(file: IO[bytes], url: str, target: Path, is_selected: MemberFilter) -> None:
    """`zipfile` checks each member against its CRC before it is written."""
    with zipfile.ZipFile(file) as archive:
        members = {
            target / path: info for path, info in list_safe_members(archive, url).items() if is_selected(path)
        }
        if not members:
            raise HandBenchError(f"{url} holds none of the dataset's files.")
        members_by_offset = sorted(members.items(), key=lambda member: member[1].header_offset)
        for path, info in track_progress(members_by_offset, "Fetching files", len(members)):
            check_size(info.file_size, f"{info.filename} in {url}")
            if not (path.is_file() and zlib.crc32(path.read_bytes()) == info.CRC):
                write_bytes(path, archive.read(info))
