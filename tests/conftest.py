import ctypes
import hashlib
import json
import os
import sys
import tarfile
from pathlib import Path

import hypothesis
import pytest

# The suite must fit in 8 GB of address space, of which its libraries map 5. Arrow's own allocator would
# reserve another gigabyte, and glibc 64 MB for each thread.
os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"
if sys.platform == "linux":
    M_ARENA_MAX = -8
    ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=50
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def samples():
    """The directory of real sample files, which cannot be redistributed with the project."""
    directory = os.environ.get("HAND_BENCH_SAMPLES")
    if not directory:
        pytest.skip("HAND_BENCH_SAMPLES is not set")
    return Path(directory).resolve()


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Each test has its own empty cache."""
    directory = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HAND_BENCH_HOME", str(directory))
    return directory


@pytest.fixture
def released(tmp_path, home, monkeypatch):
    """The working directory, with a file of each kind as c0a4382 stored it. Its own dataset is prepared."""
    directory = tmp_path.resolve() / "released"
    with tarfile.open(Path(__file__).parent / "released/format-1.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    monkeypatch.chdir(directory)
    # The notes of `prepare` hold the dataset's path, and a hash of it.
    root, notes = str(directory / "own"), (directory / "home/prepared").rename(home / "prepared")
    note = json.loads((notes / "folder.json").read_text())
    (notes / "folder.json").write_text(json.dumps(note | {"root": root}))
    (schema,) = notes.glob("schema-*")
    schema.rename(notes / f"schema-1-{hashlib.sha256(os.fsencode(root)).hexdigest()[:20]}.json")
    return directory


@pytest.fixture
def cli(capsys):
    """Runs the command in this process; returns its status, standard output and standard error."""
    from hand_bench.cli.shell import main

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return (stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def make_dataset():
    """Builds a `datasets.Dataset` from {id: mask}. Each image is its mask in the schema's colours."""
    import io

    import datasets
    import numpy as np
    from PIL import Image

    from hand_bench.data.splits import SplitInfo, make_row
    from hand_bench.schemas import get_schema

    def make(masks, schema="finger", split="test"):
        schema, rows = get_schema(schema), []
        for name, mask in masks.items():
            mask, file = np.asarray(mask, np.uint8), io.BytesIO()
            Image.fromarray(schema.palette[mask]).save(file, "PNG")
            rows.append(make_row(name, file.getvalue(), mask))
        features = datasets.Features(
            id=datasets.Value("string"), image=datasets.Image(), mask=datasets.Image()
        )
        description = SplitInfo("toy", 1, split, schema, len(rows)).to_description()
        return datasets.Dataset.from_list(
            rows, features, datasets.DatasetInfo(description, features=features)
        )

    return make


@pytest.fixture(scope="session")
def blocks():
    """Makes a seeded mask of a few rectangles on background."""
    import numpy as np

    def make(seed, size=(64, 64), classes=14):
        rng, mask = np.random.default_rng(seed), np.zeros(size, np.uint8)
        for _ in range(3):
            top, left = rng.integers(0, np.array(size) * 3 // 4)
            mask[top : top + size[0] // 3, left : left + size[1] // 3] = rng.integers(1, classes)
        return mask

    return make


@pytest.fixture(scope="session")
def colour_reader():
    """Makes a module that labels each pixel by the nearest colour of a schema: perfect on `make_dataset`."""
    import torch

    from hand_bench.schemas import get_schema

    def make(schema="finger"):
        colours = torch.tensor(get_schema(schema).colours) / 255
        layer = torch.nn.Conv2d(3, len(colours), 1)
        layer.weight.data, layer.bias.data = 200 * colours[:, :, None, None], -100 * colours.square().sum(1)
        return layer

    return make


@pytest.fixture(autouse=True, scope="module")
def unregister_plugins():
    """Architectures that one test module registers are not visible to the next."""
    yield
    if registry := sys.modules.get("zoo.registry"):
        for name in registry.ARCHITECTURES.keys() - registry.BUILT_IN.keys():
            del registry.ARCHITECTURES[name]
