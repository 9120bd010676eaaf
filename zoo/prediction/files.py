"""Which files `predict` reads, and where it writes."""

import errno
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hand_bench.errors import HandBenchError
from hand_bench.io.files import StrPath, check_can_overwrite, remove_paths, write_directory_atomically
from hand_bench.io.images import IMAGE_SUFFIXES
from hand_bench.io.media import Media, format_skipped_files, list_media
from hand_bench.io.output_check import check_outputs
from hand_bench.io.stored_json import format_json
from hand_bench.runtime.terminal import stderr
from hand_bench.schemas import Schema, get_schema
from zoo.prediction.video_io import VIDEO_SUFFIXES, is_video

_SCHEMA_FILE = "schema.json"


class Job(NamedTuple):
    source: Path
    name: str
    """The stem of its outputs."""


class Outputs(NamedTuple):
    """The paths of one input's outputs, with None for those that were not requested."""

    overlay: Path | None = None
    mask: Path | None = None
    """For a video, a directory of masks."""
    hands: Path | None = None


@dataclass(frozen=True)
class OutputDirectory:
    """The directory of `--out`, and the options that decide its contents."""

    path: Path
    image_masks: bool = True
    video_masks: bool = False
    hands: bool = False
    overwrite: bool = False

    def get_outputs(self, job: Job, root: Path | None = None) -> Outputs:
        """Return the requested outputs of `job`, below `root` if it is given."""
        overlay, mask, hands = _get_output_paths(job, root or self.path)
        has_mask = self.video_masks if is_video(job.source) else self.image_masks
        return Outputs(overlay, mask if has_mask else None, hands if self.hands else None)

    def check_jobs(self, jobs: Sequence[Job], sources: Iterable[StrPath | None]) -> None:
        """Raise if a job would alter a source or ground truth, or replace a file without `overwrite`."""
        old_files = [file for job in jobs for file in self._find_old_files(job)]
        paths = [*old_files, *(path for job in jobs for path in self.get_outputs(job) if path)]
        subdirectories = {self.path / path.relative_to(self.path).parts[0] for path in paths}
        check_outputs([*sorted(subdirectories), self.path / _SCHEMA_FILE], sources)
        for file in old_files:
            check_can_overwrite(file, self.overwrite)

    def prepare_schema(self, jobs: Sequence[Job], schema: Schema) -> None:
        """Ensure that the directory never holds masks of two schemas."""
        recorded = self.path / _SCHEMA_FILE
        if not recorded.exists() or get_schema(recorded).names == schema.names:
            return
        masks = set(self.path.glob("masks/**/*.png"))
        if not self.overwrite or masks.difference(*map(self._find_old_files, jobs)):
            raise HandBenchError(
                f"{self.path} holds predictions in schema {get_schema(recorded).name!r}, not "
                f"{schema.name!r}. Choose another --out, or pass the same --schema."
            )
        remove_paths([*masks, recorded])

    @contextmanager
    def stage_outputs(self, job: Job, schema: Schema) -> Iterator[Outputs]:
        """Yield temporary paths. If the block succeeds, they replace all earlier outputs of that name."""
        with write_directory_atomically(self.path, overwrite=True, stale=self._find_old_files(job)) as root:
            outputs = self.get_outputs(job, root)
            for path in filter(None, outputs):
                path.parent.mkdir()
            if not (self.path / _SCHEMA_FILE).exists():
                (root / _SCHEMA_FILE).write_text(format_json(schema.to_json()) + "\n")
            yield outputs
        with suppress(OSError):
            _get_output_paths(job, self.path)[1].rmdir()  # a video's masks, if they were stale

    def _find_old_files(self, job: Job) -> list[Path]:
        overlay, mask, hands = _get_output_paths(job, self.path)
        masks = mask.glob("[0-9]" * 6 + "*.png") if is_video(job.source) else [mask]
        return [file for file in (overlay, hands, *masks) if file.exists()]


def _get_output_paths(job: Job, root: Path) -> tuple[Path, Path, Path]:
    overlay, mask = (".mp4", "") if is_video(job.source) else (".jpg", ".png")
    return (
        root / f"overlays/{job.name}{overlay}",
        root / f"masks/{job.name}{mask}",
        root / f"hands/{job.name}.json",
    )


def find_inputs(given: Sequence[Path]) -> Media:
    """Return the given files and those in the given directories, without duplicates."""
    files: dict[Path, Path] = {}
    skipped: list[Path] = []
    for path in given:
        if not path.exists():
            raise HandBenchError(f"{path} does not exist.")
        found = list_media(path, IMAGE_SUFFIXES + VIDEO_SUFFIXES) if path.is_dir() else Media([path], [])
        if not found.files and not found.skipped:
            raise HandBenchError(f"{path} holds no images or videos. Its subdirectories are not read.")
        skipped += found.skipped
        for file in found.files:
            files.setdefault(file.parent.resolve() / file.name, file)
    if skipped and not files:
        raise HandBenchError(format_skipped_files(skipped))
    return Media(list(files.values()), skipped)


@contextmanager
def record_failure(source: Path, failures: list[Path]) -> Iterator[None]:
    """Log an exception in the block and append `source` to `failures`. A full disk still raises."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise
        cause = str(error) if isinstance(error, HandBenchError) else f"{type(error).__name__}: {error}"
        stderr.print(f"Skipped: {cause}" if source.name in cause else f"Skipped: {source}: {cause}")
        failures.append(source)


def make_jobs(files: Sequence[Path]) -> list[Job]:
    """Name outputs by each file's stem. Stems equal but for case gain their directory and suffix."""

    def fold_case(name: str) -> str:
        return unicodedata.normalize("NFC", name).casefold()

    stem_counts = Counter(fold_case(file.stem) for file in files)
    taken = {stem for stem, count in stem_counts.items() if count == 1}
    jobs = []
    for file in files:
        name = file.stem
        if stem_counts[fold_case(name)] > 1:
            name = base_name = f"{file.parent.resolve().name}_{file.stem}_{file.suffix[1:]}"
            number = 1
            while fold_case(name) in taken:
                number += 1
                name = f"{base_name}_{number}"
            taken.add(fold_case(name))
        jobs.append(Job(file, name))
    return jobs
