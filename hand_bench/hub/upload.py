"""Uploading files in one commit. Nothing is made public or replaced unless the caller asks for it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, RepoCard, errors, get_token

from hand_bench.errors import HandBenchError, format_truncated_list
from hand_bench.hub.cards import build_card
from hand_bench.hub.repository import Repository


@dataclass(frozen=True)
class Destination:
    repository: Repository
    public: bool = False
    overwrite: bool = False

    def check(self, licence: str | None) -> None:
        """Raise before any work, and before the repository is created, if `upload` would be rejected."""
        if self.repository.revision:
            raise HandBenchError(f"A push goes to the main branch. Leave the revision off {self.repository}.")
        if get_token() is None:
            raise HandBenchError("Pushing needs a Hub token. Run `hf auth login` or set HF_TOKEN.")
        with self.repository.translate_errors("push to"):
            try:
                self._list_replaceable_files()
            except errors.GatedRepoError:
                raise
            except errors.RepositoryNotFoundError:
                pass
            try:
                RepoCard(build_card([], licence).decode()).validate(self.repository.kind)
            except ValueError as error:
                raise HandBenchError(
                    f"The Hub does not accept the licence {licence!r}. Give --licence one of its ids, such "
                    f"as mit or cc-by-nc-4.0. It answered: {error}"
                ) from error

    def upload(self, files: Mapping[str, Path | bytes]) -> Repository:
        """Make `files` the repository's whole contents. Returns it at the new commit."""
        api, repository = HfApi(), self.repository
        with repository.translate_errors("push to"):
            api.create_repo(repository.id, repo_type=repository.kind, private=not self.public, exist_ok=True)
            parent_commit, existing_names = self._list_replaceable_files()
            commit = api.create_commit(
                repository.id,
                [
                    *(CommitOperationAdd(name, source) for name, source in files.items()),
                    *(CommitOperationDelete(name) for name in existing_names if name not in files),
                ],
                repo_type=repository.kind,
                commit_message=f"Upload the {repository.kind} with hand-bench",
                parent_commit=parent_commit,
            )
        return Repository(repository.id, repository.kind, commit.oid)

    def _list_replaceable_files(self) -> tuple[str | None, list[str]]:
        """The last commit and its file names. Raises unless this push may replace them."""
        api = HfApi()
        info = (api.model_info if self.repository.kind == "model" else api.dataset_info)(self.repository.id)
        if not info.private and not self.public:
            raise HandBenchError(
                f"{self.repository} exists and is public. Choose another name, or pass --public to publish."
            )
        if info.private and self.public:
            raise HandBenchError(
                f"{self.repository} exists and is private, and opening it would show its earlier commits "
                "too. Make it public in its settings, choose another name, or leave out --public."
            )
        names = sorted(file.rfilename for file in info.siblings or [] if file.rfilename != ".gitattributes")
        if names and not self.overwrite:
            raise HandBenchError(
                f"{self.repository} already holds {format_truncated_list(names, 3)}. Choose another name, "
                "or pass --overwrite to replace all of its files."
            )
        return info.sha, names
