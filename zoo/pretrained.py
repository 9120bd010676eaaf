"""The zoo's weight sets: a directory named `architecture.tag` for each, under `weights/`."""

from pathlib import Path
from typing import TYPE_CHECKING

from hand_bench.errors import HandBenchError
from hand_bench.io.files import compute_sha256, get_cache_directory, write_bytes
from zoo.registry import ARCHITECTURES, resolve_architecture_name

if TYPE_CHECKING:
    from zoo.record import Record

WEIGHTS_DIRECTORY = Path(__file__).with_name("weights")
DEFAULT_TAG = "synth"
_SMALLER_VARIANTS = {"msdb-fcn": "msdb-fcn-r18"}
_MAX_DOWNLOAD_BYTES = 16 << 20


def load_weight_records(third_party: bool = False) -> dict[str, "Record"]:
    """The record of each of our weight sets by name, and with `third_party` those that others trained."""
    from zoo.record import RECORD_FILE, Record  # pydantic is slow to import, and `fasthand` runs without it

    records = {
        path.parent.name: Record.load(path) for path in sorted(WEIGHTS_DIRECTORY.glob(f"*/{RECORD_FILE}"))
    }
    return {name: record for name, record in records.items() if third_party or not record.source_url}


def resolve_weights_name(name: str) -> str:
    """`architecture.tag` in the registry's spelling, with the default tag if `name` has none."""
    architecture, _, tag = name.partition(".")
    return f"{resolve_architecture_name(architecture)}.{tag.lower() or DEFAULT_TAG}"


def find_weight_set(name: str) -> tuple["Record", Path]:
    """The record and directory of the weight set `architecture.tag`, or of an architecture's default."""
    full_name, records = resolve_weights_name(name), load_weight_records(third_party=True)
    if full_name in records:
        return records[full_name], WEIGHTS_DIRECTORY / full_name
    architecture = full_name.partition(".")[0]
    dataset = "synth-parsing" if ARCHITECTURES[architecture].schema == "parsing" else "synth-finger"
    smaller = _SMALLER_VARIANTS.get(architecture)
    hint = f" It is too large to bundle; {smaller} is the same design." if smaller else ""
    raise HandBenchError(
        f"{name} has no pretrained weights.{hint} These have: {', '.join(records) or 'none'}. Give a run "
        f"directory, or train it: hand-bench train {architecture} --dataset {dataset} "
        f"--out runs/{architecture} --minutes 60"
    )


def download_weights(record: "Record") -> Path:
    """The cached file at `record.source_url`, downloaded unless it already has the record's hash."""
    from http.client import HTTPException
    from urllib.request import urlopen

    url = str(record.source_url)
    path = get_cache_directory() / "weights" / url.rpartition("/")[2]
    if path.is_file() and compute_sha256(path) == record.sha256:
        return path
    hint = f"Try again, or save that file as {path}."
    try:
        with urlopen(url, timeout=60) as response:
            data = response.read(_MAX_DOWNLOAD_BYTES)
    except (OSError, HTTPException) as error:
        raise HandBenchError(f"Downloading {url} failed: {error}. {hint}") from error
    if compute_sha256(data) != record.sha256:
        raise HandBenchError(f"The download from {url} does not have the SHA-256 {record.sha256}. {hint}")
    write_bytes(path, data)
    return path
