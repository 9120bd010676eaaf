"""The work of `predict`: many inputs, where one failure does not stop the rest, or one camera."""

import json
import signal
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from hand_bench.inference.results import Result
from hand_bench.io.files import write_atomically
from hand_bench.runtime.terminal import stderr, track_progress
from zoo.prediction.files import Job, OutputDirectory, Outputs, record_failure
from zoo.prediction.outputs import Style, write_image, write_video
from zoo.prediction.parser import HandParser
from zoo.prediction.table import make_rows, write_table
from zoo.prediction.video_io import CameraError, Frame, is_video, read_camera, read_video

CAMERA_JOB = Job(Path("camera.mp4"), "camera")


@dataclass
class Batch:
    parsers: dict[bool, HandParser]
    """The parser for videos under True, and for images under False."""
    directory: OutputDirectory | None
    style: Style
    table_path: Path | None
    table_rows: IO[bytes]
    """A temporary file that holds the table's rows until all inputs are done."""
    hand_counts: dict[str, int] = field(default_factory=dict)
    """The number of hands in each finished image, and of tracks in each finished video."""

    def process_files(self, jobs: Sequence[Job]) -> int:
        """Process each job, and return how many failed. Those are logged and leave no output."""
        failures: list[Path] = []
        for job in track_progress(jobs, "Predicting", len(jobs)):
            if self._is_closed() and self._is_preview_only():
                break
            offset = self.table_rows.tell()
            with record_failure(job.source, failures):
                self._process_file(job)
            if job.source in failures[-1:]:
                self.hand_counts.pop(str(job.source), None)
                self.table_rows.truncate(self.table_rows.seek(offset))
            elif self.directory and job.name != job.source.stem:
                stderr.print(
                    f"{job.source} shares its name with another input, so it is written as {job.name}."
                )
        if self.table_path and self.hand_counts:
            self._write_table(self.table_path)
        return len(failures)

    def record_camera(self, index: int, seconds: float | None) -> int:
        """Track a camera until `seconds` pass, the window closes, or Ctrl-C. Return the frame count."""
        # The signals only set a flag, so that they cannot interrupt a file that is being finalized.
        stop, errors, name = threading.Event(), [], f"camera {index}"

        def read_frames() -> Iterator[Frame]:
            try:
                for frame in read_camera(index):
                    yield frame
                    if stop.is_set() or self._is_closed() or (seconds and frame.seconds >= seconds):
                        return
            except CameraError as error:
                errors.append(error)

        handlers = {
            each: signal.signal(each, lambda *_: stop.set()) for each in (signal.SIGINT, signal.SIGTERM)
        }
        try:
            with self._stage_outputs(CAMERA_JOB) as outputs:
                results = self.parsers[True].track(read_frames(), search_always=self.style.blur)
                frame_count = write_video(self._collect(results, name), name, outputs, self.style)
                if errors:
                    raise CameraError(f"{errors[0]}{self._keep_incomplete(outputs)}")
            if self.table_path:
                self._write_table(self.table_path)
        finally:
            for each, handler in handlers.items():
                signal.signal(each, handler)
        return frame_count

    def _process_file(self, job: Job) -> None:
        parser = self.parsers[is_video(job.source)]
        with self._stage_outputs(job) as outputs:
            if is_video(job.source):
                frames = _prefetch(read_video(job.source))
                results = _prefetch(parser.track(frames, search_always=self.style.blur))
                write_video(self._collect(results, str(job.source)), job.source.name, outputs, self.style)
            else:
                (result,) = self._collect([parser(job.source)], str(job.source))
                write_image(result, job.source.name, outputs, self.style)

    def _collect(self, results: Iterable[Result], source: str) -> Iterator[Result]:
        """Pass the results through, counting their hands and storing their table rows."""
        hand_ids: set[int] = set()
        printable_source = source.encode(errors="replace").decode()
        for frame_index, result in enumerate(results):
            hands = result.hands if result.schema.hand_ids else []
            hand_ids.update(index if hand.id is None else hand.id for index, hand in enumerate(hands))
            for row in make_rows(result, frame_index) if self.table_path else ():
                self.table_rows.write(f"{json.dumps([printable_source, *row])}\n".encode())
            yield result
            if self._is_closed() and self._is_preview_only():
                break
        self.hand_counts[source] = len(hand_ids)

    def _keep_incomplete(self, outputs: Outputs) -> str:
        """Save a failed recording under names that no finished one has, and return a sentence about them."""
        suffix, paths = time.strftime("-incomplete-%Y%m%d-%H%M%S"), []
        if self.directory:
            targets = self.directory.get_outputs(CAMERA_JOB._replace(name=CAMERA_JOB.name + suffix))
            for staged, target in zip(filter(None, outputs), filter(None, targets), strict=True):
                target.parent.mkdir(exist_ok=True)
                paths.append(staged.replace(target))
        if self.table_path:
            paths.append(self.table_path.with_stem(self.table_path.stem + suffix))
            self._write_table(paths[-1])
        return f" The frames until then are in {', '.join(map(str, paths))}." if paths else ""

    def _write_table(self, path: Path) -> None:
        self.table_rows.seek(0)
        with write_atomically(path) as temporary:
            write_table(temporary, self.table_rows)

    def _stage_outputs(self, job: Job) -> AbstractContextManager[Outputs]:
        schema = self.parsers[is_video(job.source)].schema
        return self.directory.stage_outputs(job, schema) if self.directory else nullcontext(Outputs())

    def _is_closed(self) -> bool:
        return self.style.preview is not None and not self.style.preview.is_open

    def _is_preview_only(self) -> bool:
        return not (self.directory or self.table_path)


def _prefetch[T](items: Iterator[T]) -> Iterator[T]:
    """Compute the next item on a thread while the caller handles this one."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(next, items, None)
        while (item := future.result()) is not None:
            future = pool.submit(next, items, None)
            yield item
