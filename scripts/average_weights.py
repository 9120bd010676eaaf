"""Move a run's weights part of the way back to those that it started from (Wortsman et al., 2022).

    python scripts/average_weights.py START RUN OUT --share 0.6

Long training on rendered frames erodes what a backbone knew of photographs, and the average regains it.
"""

import argparse
import shlex
import sys
from pathlib import Path

import torch

import zoo
from zoo.checkpoints.history import append_run_to_record
from zoo.record import Training


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("start", "run", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--share", type=float, default=0.6, help="the run's weight in the average")
    arguments = parser.parse_args()
    start, model = zoo.get(arguments.start), zoo.get(arguments.run)
    record = model.current_record()
    if not record.training or record.training[-1].parent_sha256 != start.current_record().sha256:
        sys.exit(f"{arguments.run} did not start from {arguments.start}.")

    for first, last in zip(start.get_weights().values(), model.get_weights().values(), strict=True):
        if last.is_floating_point():
            last.copy_(torch.lerp(first, last, arguments.share))

    command, run = shlex.join(["python", "scripts/average_weights.py", *sys.argv[1:]]), record.training[-1]
    step = Training(command=command, dataset=run.dataset, samples=0, minutes=0, hardware=run.hardware)
    averaged = append_run_to_record(model, arguments.out.name, step, parent=record, backbone=False)
    model.record = averaged.replace(resolution=record.resolution, zoom=record.zoom)
    zoo.save(model, arguments.out)
    print(f"Wrote {arguments.out}.")


if __name__ == "__main__":
    main()
