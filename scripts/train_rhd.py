"""Fine-tune dinov2-s, FingerSeg and MSDB-FCN on RHD's training frames, and score them on its test frames.

    python scripts/train_rhd.py RHD_published_v2 runs/rhd

Each model trains once with each candidate recipe, on the `parts` schema, which merges into `finger` and
`parsing`. The two-pass mIoU on held-out training frames selects one run, and only that run is tested.
The same command resumes.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import hand_bench
import zoo
from hand_bench.data.registry import DatasetOptions
from hand_bench.errors import HandBenchError
from hand_bench.runtime.distributed import select_device
from zoo.cli.options import parse_settings
from zoo.training.sources.training_data import open_dataset

HOLD_OUT = 0.12
COMMON = {"resolution": 448, "hold_out": HOLD_OUT, "keep_best": False, "loss_stride": 3, "cuda_graph": True}
MODELS = {
    "dinov2-s": {"batch_size": 4, "zoom_batch_size": 16, "learning_rate": 1e-3},
    "fingerseg": {"batch_size": 8, "zoom_batch_size": 32, "learning_rate": 2e-3, "dice_on_fingers": True},
    "msdb-fcn-r18": {"batch_size": 6, "zoom_batch_size": 18, "learning_rate": 2e-3},
}
CANDIDATES = {"strong": {}, "basic": {"strong_augmentation": False, "rotation": 30}}


def train_candidate(name: str, candidate: str, out: Path, data: dict[str, Any], **options: Any) -> float:
    """Train one run into `out`, and return its two-pass mIoU on the held-out frames."""
    settings = COMMON | MODELS[name] | CANDIDATES[candidate] | options.pop("settings", {})
    data = data | {"schema": "parts"}
    model = zoo.train(name, "rhd-finger", out, init=name, settings=settings, validations=0, **data, **options)
    load_validation = (
        open_dataset("rhd-finger", "train", DatasetOptions(**data)).split(HOLD_OUT).load_validation
    )
    assert load_validation
    return hand_bench.evaluate(
        model, load_validation(), refine=True, count_cost=False, device=select_device()
    ).miou


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("root", type=Path, help="RHD's directory or zip")
    parser.add_argument("out", type=Path)
    parser.add_argument("--partial", action="store_true", help="accept a copy that lacks frames")
    parser.add_argument("--steps", type=int, help="by default, half the number of training frames, or 600")
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--set", action="append", metavar="NAME=VALUE", help="a change to every recipe")
    arguments = parser.parse_args()
    data = {"root": arguments.root, "partial": arguments.partial}
    steps = arguments.steps or max(len(hand_bench.load("rhd-finger", "train", **data)) // 2, 600)
    options = {"steps": steps, "settings": parse_settings(arguments.set)}
    for name in arguments.only:
        runs = {candidate: arguments.out / f"{name}-{candidate}" for candidate in CANDIDATES}
        scores = {path: train_candidate(name, key, path, data, **options) for key, path in runs.items()}
        for path, score in scores.items():
            print(f"{path}: held-out mIoU {100 * score:.2f}")
        selected = max(scores, key=scores.__getitem__)
        for dataset in ("rhd-finger", "rhd-parsing"):
            result = hand_bench.evaluate(
                zoo.get(selected), dataset, refine=True, device=select_device(), **data
            )
            result.save(selected / f"{dataset}.json")
            print(f"{selected}: {dataset} test mIoU {100 * result.miou:.2f}")


if __name__ == "__main__":
    try:
        main()
    except HandBenchError as error:
        sys.exit(str(error))
