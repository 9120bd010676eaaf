"""A repository's address, and its files in the Hub client's cache."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from json import JSONDecodeError
from pathlib import Path
from typing import Literal

import huggingface_hub
from huggingface_hub import constants, errors

from hand_bench.errors import HandBenchError
from hand_bench.io.files import compute_sha256, write_text

Kind = Literal["model", "dataset"]

_ADDRESS = re.compile(
    r"(?:hf://|https://huggingface\.co/)?(?P<datasets>datasets/)?+(?P<id>[\w.-]+/[\w.-]+)/?(?:@(?P<revision>\S+))?"
)
_COMMIT = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")
_PREFIX = {"model": "hf://", "dataset": "hf://datasets/"}
_LOCAL_HINT = {"model": "give the directory of a local copy", "dataset": "load a local copy with --root"}
_CLIENT_ERRORS = (errors.HTTPError, errors.XetDownloadError, OSError, RuntimeError, ValueError, KeyError)
_LOGIN_HINT = "run `hf auth login` or set HF_TOKEN"


@dataclass(frozen=True)
class Repository:
    id: str
    kind: Kind
    revision: str | None = None
    unreachable: BaseException | None = field(default=None, compare=False, repr=False)
    """The error from the Hub, if `pin_commit` fell back to the cache. No further request is then made."""

    @classmethod
    def parse(cls, address: str, kind: Kind, revision: str | None = None) -> "Repository":
        match = _ADDRESS.fullmatch(address.strip())
        if match is None or (match["datasets"] and kind == "model"):
            raise HandBenchError(f"{address!r} is not a {kind}'s address. Write {_PREFIX[kind]}user/repo.")
        if revision and match["revision"] not in (None, revision):
            raise HandBenchError(f"{address} names another revision than {revision!r}. Give only one.")
        return cls(match["id"], kind, revision or match["revision"])

    def __str__(self) -> str:
        return _PREFIX[self.kind] + self.id + (f"@{self.revision}" if self.revision else "")

    @contextmanager
    def pin_commit(self, name: str) -> Iterator["Repository"]:
        """This repository at the commit that now serves the file `name`, so that all files match.

        The cache's branch reference moves only if the block succeeds, so after a failed update the earlier
        commit still loads offline. While the Hub answers with an error, that commit loads at once.
        """
        if _COMMIT.fullmatch(self.revision or ""):
            yield self
            return
        cache = Path(constants.HF_HUB_CACHE, f"{self.kind}s--{self.id.replace('/', '--')}")
        reference = cache / "refs" / (self.revision or "main")
        with self.translate_errors(f"fetch {name} from"):
            try:
                pinned = replace(self, revision=self._request_commit(name, retry=not reference.is_file()))
            except _CLIENT_ERRORS as error:
                if isinstance(error, errors.RevisionNotFoundError) or not reference.is_file():
                    raise errors.LocalEntryNotFoundError(name) from error
                pinned = replace(self, revision=reference.read_text().strip(), unreachable=error)
        yield pinned
        with suppress(OSError):  # the cache may be read-only
            if not pinned.unreachable:
                write_text(reference, str(pinned.revision))

    def fetch(self, name: str, checksum: str | None = None) -> Path:
        """The cached file. If `checksum` is given, it must have that SHA-256."""
        path = self.fetch_if_present(name)
        if path is None and self.unreachable:
            with self.translate_errors(f"fetch {name} from"):
                raise errors.LocalEntryNotFoundError(name) from self.unreachable
        if path is None:
            raise HandBenchError(f"{self} has no {name}. Upload it with `hand-bench push {self.kind}`.")
        # The client checks only the length, and an ETag need not be a hash of the contents.
        with evict_on_error(path):
            if checksum is not None and compute_sha256(path) != checksum:
                raise HandBenchError(
                    f"{name} from {self} has the wrong checksum, so it was removed from the cache. Try "
                    "again; if that fails too, the repository's copy is damaged and must be pushed again."
                )
        return path

    def fetch_if_present(self, name: str) -> Path | None:
        with self.translate_errors(f"fetch {name} from"):
            cached = huggingface_hub.try_to_load_from_cache(self.id, name, None, self.revision, self.kind)
            if cached and _COMMIT.fullmatch(self.revision or ""):
                return Path(cached) if isinstance(cached, str) else None  # it also records absent files
            if self.unreachable:
                return None
            with suppress(errors.RemoteEntryNotFoundError):
                return Path(
                    huggingface_hub.hf_hub_download(
                        self.id, name, repo_type=self.kind, revision=self.revision
                    )
                )
        return None

    @contextmanager
    def translate_errors(self, action: str) -> Iterator[None]:
        """Turn the client's errors into ones that name the cause and the fix."""
        try:
            yield
        except _CLIENT_ERRORS as error:
            raise HandBenchError(f"Cannot {action} {self}: {self._describe_error(error)}") from error

    def _request_commit(self, name: str, retry: bool) -> str:
        url = huggingface_hub.hf_hub_url(self.id, name, repo_type=self.kind, revision=self.revision)
        try:
            timeout = constants.HF_HUB_ETAG_TIMEOUT
            commit = huggingface_hub.get_hf_file_metadata(
                url, timeout=timeout, retry_on_errors=retry
            ).commit_hash
        except errors.RemoteEntryNotFoundError as error:
            commit = error.response.headers.get("X-Repo-Commit")
        if not commit or not _COMMIT.fullmatch(commit):
            raise errors.FileMetadataError(url)
        return commit

    def _describe_error(self, error: BaseException) -> str:
        match error:
            # The Hub's answer is wrapped after a cache miss, and when a large upload fails.
            case (
                errors.LocalEntryNotFoundError(
                    __cause__=errors.HfHubHTTPError()
                    | errors.FileMetadataError()
                    | errors.HFValidationError() as cause
                )
                | RuntimeError(__cause__=BaseException() as cause)
            ):
                return self._describe_error(cause)
            case errors.FileMetadataError() | JSONDecodeError() | KeyError():
                return "the server's answer is not the Hub's. Check HF_ENDPOINT and your proxy."
            case errors.GatedRepoError():
                return f"it is gated. Accept its terms on its page, then {_LOGIN_HINT}."
            case errors.RepositoryNotFoundError():
                return f"there is no such {self.kind}, or it is private. Check the name, or {_LOGIN_HINT}."
            case errors.RevisionNotFoundError():
                return "it has no such revision. Give one of its branches, tags or commits."
            case errors.LocalEntryNotFoundError():
                return (
                    "it is not in the cache, and the Hub cannot be reached. Check the connection and "
                    f"HF_HUB_OFFLINE, or {_LOCAL_HINT[self.kind]}."
                )
            case errors.HfHubHTTPError() if error.response.status_code in (401, 403):
                status, reason = error.response.status_code, error.server_message or "no reason given"
                return f"the Hub answered {status} ({reason}). If your token lacks permission, {_LOGIN_HINT}."
            case errors.HfHubHTTPError() if error.response.status_code == 429:
                return f"the Hub answered 429, too many requests. Wait a few minutes, or {_LOGIN_HINT}."
            case errors.HfHubHTTPError():
                return f"the Hub answered {error.response.status_code}. {error.server_message or ''}".strip()
            case errors.HTTPError() | errors.OfflineModeIsEnabled():
                return "the Hub cannot be reached. Check the connection and HF_HUB_OFFLINE."
        return str(error)


@contextmanager
def evict_on_error(*paths: Path) -> Iterator[None]:
    """Remove cached files if the block cannot read them, so that the next attempt downloads them again."""
    try:
        yield
    except Exception:
        for path in paths:
            blob = path.parent / path.readlink() if path.is_symlink() else path
            for copy in (path.resolve(), blob, path):
                copy.unlink(missing_ok=True)
        raise
