"""A module that `zoo.register` has made a member of the zoo."""

import functools
import inspect
import re
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hand_bench.backends.flops import eval_mode
from hand_bench.backends.torch_model import unwrap_module
from hand_bench.backends.wrappers import check_logits, extract_logits
from hand_bench.errors import HandBenchError
from hand_bench.inference.model_interface import Normalisation
from hand_bench.io.files import compute_sha256
from hand_bench.schemas import Schema
from zoo.models.base import Criterion, Objective, SegmentationModel, State, isolate_torch_state
from zoo.registry import get_architecture

# Constants and fixed filters, such as a bilinear kernel, are the same under every seed too.
_MAX_FIXED_VALUE_COUNT = 256
_PROBE_SIDE = 224
_SIGNATURE_LENGTH = 16
_SIGNATURE_TOLERANCE = 1e-3


class PluginChangedError(HandBenchError):
    """Stored weights give other logits than when they were saved, so the registered code has changed."""


class RegisteredModel(SegmentationModel):
    """`module` is what the user's function built. This class adds the normalisation and the padding."""

    def __init__(
        self,
        schema: Schema,
        builder: Callable[[int], nn.Module],
        normalisation: Normalisation,
        size_multiple: int,
    ) -> None:
        super().__init__(schema, normalisation)
        self.module, self.size_multiple = _build_module(builder, len(schema)), size_multiple
        self._frozen_names = {name for name, weight in self.named_parameters() if not weight.requires_grad}

    def segment(self, x: Tensor) -> Tensor:
        if self.size_multiple == 1:
            return self._compute_logits(x)
        # Nothing here branches on the size, so that one exported graph serves every size.
        height, width = x.shape[-2:]
        x = F.pad(x, (0, -width % self.size_multiple, 0, -height % self.size_multiple))
        logits = self._compute_logits(x)
        # Keep the cells that cover the image. A last, partial one counts, as after a strided convolution.
        rows = (logits.shape[2] * height - 1) // x.shape[2] + 1
        columns = (logits.shape[3] * width - 1) // x.shape[3] + 1
        return logits[..., :rows, :columns]

    def make_objective(self, criterion: Criterion, stage: str) -> Objective:
        for name, weight in self.named_parameters():
            weight.requires_grad_(name not in self._frozen_names)
        if not any(weight.requires_grad for weight in self.parameters()):
            raise HandBenchError(f"{self.architecture} cannot train: it has no parameter with requires_grad.")
        return Objective(self, criterion)

    def get_weights(self) -> State:
        weights = super().get_weights()
        return {stored_key: weights[key] for stored_key, key in self._map_stored_keys().items()}

    def load_weights(self, weights: State) -> None:
        keys = self._map_stored_keys()
        super().load_weights(
            {keys.get(key.replace("._orig_mod.", "."), key): weights[key] for key in weights}
        )

    def compute_signature(self, weights: State) -> list[float] | None:
        """Random projections of the logits that `weights` give on a fixed image, in float32 on the CPU.

        Unlike a hash of the source, they ignore comments and refactoring, and cover imported code.
        None if the module cannot run on that image, or if half precision has rounded its constants.
        """
        if self.mean.itemsize < 4:
            return None
        side, keys = self.resolution or _PROBE_SIDE, self._map_stored_keys()
        generator = np.random.RandomState(0)  # its stream never changes
        tensors = dict(self.named_buffers()) | {keys[key]: tensor for key, tensor in weights.items()}
        tensors = {
            k: t.to("cpu", torch.float32 if t.is_floating_point() else None) for k, t in tensors.items()
        }
        with isolate_torch_state(), eval_mode(self), torch.no_grad(), torch.autocast("cpu", enabled=False):
            torch.default_generator.manual_seed(0)
            image = F.interpolate(torch.tensor(generator.rand(1, 3, 11, 11)).float(), side, mode="bilinear")
            try:
                with torch.compiler.set_stance("force_eager"):
                    logits = torch.func.functional_call(
                        self, tensors, image, {"own_size": True}, tie_weights=False
                    )
            except (HandBenchError, RuntimeError):
                return None
        weighted = logits.flatten().double().numpy() * generator.choice([-1, 1], logits.numel())
        signature = [float(f"{part.sum():.6g}") for part in np.array_split(weighted, _SIGNATURE_LENGTH)]
        return signature if np.isfinite(signature).all() else None

    def check_signature(self, expected: list[float], source: object) -> None:
        """Raise `PluginChangedError` unless the weights, loaded from `source`, give the saved signature."""
        actual = self.compute_signature(self.get_weights()) or []
        tolerance = _SIGNATURE_TOLERANCE * np.linalg.norm(expected)
        if len(actual) != len(expected) or np.linalg.norm(np.subtract(actual, expected)) > tolerance:
            raise PluginChangedError(
                f"The code of {self.architecture} has changed since {source} was saved: the same weights now "
                "give other logits. Restore that code, or train again with --overwrite or another --out. "
                "If the code is the same, keep all of the module's state in its state dict."
            )

    def class_axes(self) -> dict[str, list[int]]:
        """The module does not name its classifier, so these are the axes that grow by one with a class."""
        count, wider = len(self.schema), self._rebuild_module(len(self.schema) + 1).state_dict()
        return {
            f"module.{name}": axes
            for name, tensor in self.module.state_dict().items()
            if name in wider
            and (axes := [i for i, n in enumerate(tensor.shape) if n == count == wider[name].shape[i] - 1])
        }

    def builder_loads_weights(self) -> bool:
        """Whether a freshly built model has weights that do not depend on the seed, as pretrained ones."""
        other = dict(self._rebuild_module(len(self.schema)).named_parameters())
        return any(
            torch.equal(weight, other[name]) and len(weight.real.unique()) > _MAX_FIXED_VALUE_COUNT
            for name, weight in self.module.named_parameters()
        )

    def design_digest(self) -> str:
        """A hash of the layers, their settings and the input. `run.json` stores it."""
        layers = re.sub(r" at 0x\w+", "", repr(self.module))
        shapes = [(name, tuple(tensor.shape)) for name, tensor in self.module.state_dict().items()]
        return compute_sha256(
            str([layers, shapes, self.mean.tolist(), self.std.tolist(), self.size_multiple]).encode()
        )

    def _compute_logits(self, x: Tensor) -> Tensor:
        logits = extract_logits(_call_module(self.module, x.contiguous()))
        check_logits(logits, x.shape[0], self.schema)
        return logits

    def _map_stored_keys(self) -> dict[str, str]:
        """Each key of a weights file to the state dict's, which `torch.compile` or `DataParallel` extend."""
        wrappers = [
            (f"{name}.{child}.", f"{name}.")
            for name, layer in reversed(list(self.named_modules()))  # the innermost first
            if unwrap_module(layer) is not layer
            for child, _ in layer.named_children()
        ]
        return {
            functools.reduce(lambda key, prefixes: key.replace(*prefixes, 1), wrappers, key): key
            for key in super().get_weights()
        }

    def _rebuild_module(self, class_count: int) -> nn.Module:
        with torch.random.fork_rng(devices=[]):
            return _build_module(get_architecture(self.architecture).settings["builder"], class_count)


def _build_module(builder: Callable[[int], nn.Module], class_count: int) -> nn.Module:
    """The builder's module in float32, with its lazy layers initialized."""
    try:
        inspect.signature(builder).bind(class_count)
    except TypeError as error:
        raise HandBenchError(f"A registered function must take only the class count: {error}.") from error
    module = builder(class_count)
    if not isinstance(module, nn.Module):
        raise HandBenchError(
            f"A registered function must return a torch.nn.Module, but {builder!r} returned "
            f"{type(module).__name__}."
        )
    module.float()  # as it is trained and stored; numpy gives float64, and checkpoints bfloat16
    if any(map(nn.parameter.is_lazy, [*module.parameters(), *module.buffers()])):
        with eval_mode(module), torch.no_grad():
            _call_module(module, torch.zeros(1, 3, _PROBE_SIDE, _PROBE_SIDE))
    for key, value in module.state_dict().items():
        if not isinstance(value, Tensor) or nn.parameter.is_lazy(value) or value.is_sparse or value.is_meta:
            raise HandBenchError(
                f"The registered module cannot be saved: {key!r} in its state dict must be a dense, "
                f"initialized tensor outside the meta device, got {type(value).__name__}."
            )
    return module


def _call_module(module: nn.Module, images: Tensor) -> object:
    try:
        return module(images)
    except (torch.OutOfMemoryError, MemoryError):
        raise
    except Exception as error:  # the user's code can raise anything
        message = str(error).strip().partition("\n")[0]
        raise HandBenchError(
            f"The registered module failed on an input of shape {tuple(images.shape)}: "
            f"{type(error).__name__}: {message}"
        ) from error
