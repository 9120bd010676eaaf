"""Train the zoo's networks in turn, on one large GPU with about 16 cores.

    python scripts/train_zoo.py runs/zoo --backgrounds runs/backgrounds --minutes 20

Each starts from its bundled weights and gets an equal part of the time. The same command resumes.
"""

import argparse
import sys
from pathlib import Path

import zoo
from hand_bench.errors import HandBenchError
from zoo.cli.options import parse_settings

COMMON = {"loss_stride": 3, "optimiser": "muon", "reuse": 8, "pool_steps": 2400, "keep_best": False}
CNN = COMMON | {"batch_size": 32, "zoom_batch_size": 96, "frozen_norm": 0.25}
DINOV2 = COMMON | {
    "batch_size": 24,
    "zoom_batch_size": 72,
    "resolution": 320,
    "zoom": 192,
    "backbone_rate": 0.05,
}
FINGER_MODELS = ("fingerseg", "fast-scnn", "pidnet-s", "ddrnet23-slim", "fassdnet", "fc-hardnet70", "dabnet")
RUNS = {
    "dinov2-s": ("synth-finger", {"schema": "parts", "recipe": "dinov2-gpu"}, DINOV2),
    "msdb-fcn-r18": ("synth-parsing", {"recipe": "gpu"}, CNN),
    **dict.fromkeys(FINGER_MODELS, ("synth-finger", {"recipe": "gpu"}, CNN)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--backgrounds", type=Path, required=True)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--only", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--init", nargs="+", type=Path, default=[], help="earlier outputs to start from")
    parser.add_argument("--set", action="append", metavar="NAME=VALUE", help="a change to every recipe")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for directory in arguments.init:
        if not any((directory / name).is_dir() for name in arguments.only):
            parser.error(f"{directory} holds none of these networks.")
    for name in arguments.only:
        dataset, options, settings = RUNS[name]
        zoo.train(
            name,
            dataset,
            arguments.out / name,
            init=next((path / name for path in arguments.init if (path / name).is_dir()), name),
            minutes=arguments.minutes / len(arguments.only),
            settings=settings | parse_settings(arguments.set),
            backgrounds=arguments.backgrounds,
            seed=arguments.seed,
            validations=0,
            **options,  # type: ignore[arg-type]
        )


if __name__ == "__main__":
    try:
        main()
    except HandBenchError as error:
        sys.exit(str(error))
