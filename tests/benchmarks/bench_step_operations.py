"""The tensor operations in one training step, views aside. On a GPU, each is at least one kernel launch.

python tests/benchmarks/bench_step_operations.py [MODEL [RECIPE]]

It counts in float32, on tiny batches of scenes and crops. The count does not depend on their size.
"""

import sys

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import zoo
from zoo.training.objectives import make_criterion
from zoo.training.recipes import get_recipe
from zoo.training.sources.augmentation import Augmentation
from zoo.training.sources.base import BatchSource
from zoo.training.sources.targets import CROPS, SCENES, Batch, Targets
from zoo.training.trainer import Trainer


class Counter(TorchDispatchMode):
    operations = 0

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        self.operations += not function.is_view
        return function(*arguments, **(keywords or {}))


def count_operations(name="fingerseg", recipe="default"):
    model, settings, cpu = zoo.get(name), get_recipe(recipe, precision="float32"), torch.device("cpu")
    augment = Augmentation(BatchSource(settings, 0, model.schema, model.schema), settings, cpu)
    trainer = Trainer(model.objective(make_criterion(settings, model.schema)), augment, settings, cpu)
    batch = Batch(
        torch.randint(256, (2, 128, 128, 3)).byte(), Targets(torch.randint(14, (2, 128, 128)).byte())
    )
    trainer.run_step({SCENES: batch, CROPS: batch}, 1e-3)
    with Counter() as step:
        trainer.run_step({SCENES: batch, CROPS: batch}, 1e-3)
    trainer.objective(*augment(CROPS, batch)).backward()
    with Counter() as update:
        trainer.optimizers[0].step()
    detail = f"{update.operations:,} of them in {type(trainer.optimizers[0]).__name__}"
    print(f"{name}, {recipe}: {step.operations:,} operations a step, {detail}")


if __name__ == "__main__":
    count_operations(*sys.argv[1:])
