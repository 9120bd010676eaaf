"""The FingerSeg author's DABNet checkpoint, `dabnet.ipn-finger`, converted to our `dabnet`."""

import io
import pickletools
from pathlib import Path

import torch
from torch import Tensor

from zoo.models.base import State


def read_dabnet_checkpoint(path: Path, template: State) -> State:
    """The checkpoint's tensors under the keys of `template`, which lists them in the same order."""
    return {
        key: _swap_red_and_blue(key, tensor) for key, tensor in read_legacy_tensors(path, template).items()
    }


def read_legacy_tensors(path: Path, template: State) -> State:
    """Read a file in the format of torch before 1.6, which `torch.load(weights_only=True)` now rejects.

    It holds five pickles, then each tensor's storage. The pickles are only disassembled, never executed.
    The fourth names the storages in the state dict's order, and the fifth in the file's.
    """
    file = io.BytesIO(path.read_bytes())
    *_, state_order, file_order = [
        [text for _, text, _ in pickletools.genops(file) if isinstance(text, str) and text.isdecimal()]
        for _ in range(5)
    ]
    keys, state = dict(zip(state_order, template, strict=True)), dict(template)
    for storage in file_order:
        tensor = template[keys[storage]]
        data = file.read(int.from_bytes(file.read(8), "little") * tensor.itemsize)
        state[keys[storage]] = torch.frombuffer(bytearray(data), dtype=tensor.dtype).view(tensor.shape)
    return state


def _swap_red_and_blue(key: str, tensor: Tensor) -> Tensor:
    """The checkpoint takes BGR. DABNet concatenates the image to its features, so several axes carry it."""
    # By an axis's length, the end of each run of three channels that derives from the image's.
    run_ends = {35: [35], 131: [64, 128, 131], 259: [259]}
    if key.startswith(("activate2", "stage2")):
        run_ends[64] = [64]
    elif key == "stem.0.0.weight":
        run_ends[3] = [3]
    for axis, length in enumerate(tensor.shape[:2]):
        for end in run_ends.get(length, ()):
            channels = tensor.narrow(axis, end - 3, 3)
            channels.copy_(channels.flip(axis))
    return tensor
