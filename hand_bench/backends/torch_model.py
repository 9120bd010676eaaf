"""Running a model's networks with torch."""

import hashlib
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hand_bench.backends.flops import count_params, eval_mode, trace_gflops
from hand_bench.inference.model_interface import SEGMENTER, Model, Outputs, Provenance
from hand_bench.inference.sizes import Size
from hand_bench.runtime.distributed import select_device

_STATE_LOCK = threading.RLock()


class TorchModel(nn.Module, Model):
    """A subclass sets `schema` and implements `coarse_logits`, or `compute_outputs` for other networks."""

    def coarse_logits(self, images: Tensor) -> Tensor:
        """N x 3 x H x W RGB in [0, 1], at exactly that size, to N x C x h x w logits of any resolution."""
        raise NotImplementedError

    def compute_outputs(self, name: str, images: Tensor) -> Mapping[str, Tensor]:
        """The outputs of the network `name` for N x H x W x 3 uint8 images on the model's device."""
        return {"logits": self.coarse_logits(to_float_images(images, self.dtype))}

    def run_network(self, name: str, images: np.ndarray) -> Outputs:
        device = self.device
        with _inference_state(self, device):
            outputs = self.compute_outputs(name, torch.tensor(np.ascontiguousarray(images), device=device))
            return {key: tensor.detach().float().cpu().numpy() for key, tensor in outputs.items()}

    def provenance(self) -> Provenance:
        return Provenance(type(self).__name__, hash_state_dict(self.state_dict()))

    def counted_network(self) -> nn.Module:
        """The module whose parameters and GFLOPs are this model's. It runs at its input's size."""
        return _FullSizeLogits(self)

    def count_params(self) -> int:
        return count_params(self.counted_network())

    def count_gflops(self, size: Size, network: str = SEGMENTER) -> float:
        return trace_gflops(self.counted_network(), size, self.provenance().name)

    def move_to(self, device: str | None) -> None:
        self.to(select_device(device))

    @property
    def device(self) -> torch.device:
        """The device of the weights."""
        return self._get_first_weight().device

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the weights."""
        return self._get_first_weight().dtype

    @property
    def runtime(self) -> str:
        return f"torch {torch.__version__}, {str(self.dtype).removeprefix('torch.')}"

    def _get_first_weight(self) -> Tensor:
        weights = (
            tensor for tensor in chain(self.parameters(), self.buffers()) if tensor.is_floating_point()
        )
        return next(weights, torch.empty(0, dtype=torch.float32, device="cpu"))


class _FullSizeLogits(nn.Module):
    def __init__(self, model: TorchModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        logits = self.model.coarse_logits(images)
        size = images.shape[2:]
        return logits if logits.shape[2:] == size else F.interpolate(logits, size, mode="bilinear")


@contextmanager
def _inference_state(module: nn.Module, device: torch.device) -> Iterator[None]:
    """Eval mode and full precision, whatever the caller has set, with the caller's state restored on exit.

    Layer modes and precision flags are shared by threads, so a call that changes any holds the lock.
    """
    backends: Any = torch.backends
    flags = [backends.mkldnn.matmul, backends.mkldnn.conv]
    if device.type == "cuda":  # where convolutions default to TF32
        flags = [backends.cuda.matmul, backends.cudnn.conv]
    with ExitStack() as stack:
        with _STATE_LOCK:
            reduced = [flag for flag in flags if flag.fp32_precision not in ("ieee", "none")]
            if reduced or any(layer.training for layer in module.modules()):
                stack.enter_context(_STATE_LOCK)
                stack.enter_context(eval_mode(module))
            for flag in reduced:
                stack.callback(setattr, flag, "fp32_precision", flag.fp32_precision)
                flag.fp32_precision = "ieee"
        if torch.get_default_device().type not in ("cpu", device.type):
            stack.enter_context(device)
        # Not inference mode: a tensor that the module cached there could not be used in training.
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            yield


def to_float_images(images: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """N x H x W x 3 uint8 to N x 3 x H x W in [0, 1]."""
    return images.permute(0, 3, 1, 2).to(dtype) / 255


def unwrap_module(module: nn.Module) -> nn.Module:
    """The module inside any `torch.compile`, `DataParallel` and `DistributedDataParallel` wrappers."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrap_module(module.module)
    original = dict(module.named_children()).get("_orig_mod")
    return module if original is None else unwrap_module(original)


def hash_state_dict(state: Mapping[str, object]) -> str:
    """The SHA-256 of a state dict's tensors, independent of their file format."""
    digest = hashlib.sha256()
    for name, tensor in sorted(state.items()):
        if isinstance(tensor, Tensor):
            digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
            digest.update(tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()
