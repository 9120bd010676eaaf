"""Running an ONNX graph with ONNX Runtime. It does not import torch."""

import os
import threading
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from hand_bench.errors import HandBenchError
from hand_bench.inference.model_interface import Outputs
from hand_bench.runtime.threads import get_cpu_count

_MAX_DEFAULT_THREADS = 4
_SESSION_LOCK = threading.Lock()

onnxruntime.disable_telemetry_events()  # in case it was imported before this package


class OnnxNetwork:
    """A graph with one input. It is thread-safe and can be pickled, copied and forked.

    Args:
        graph: The path of an ONNX file, or a serialized model.
        name: What error messages call the graph.
        output_names: The outputs to compute. By default, all.

    The session starts on the first call, with `OMP_NUM_THREADS` threads, or else one per core up to four.
    """

    def __init__(self, graph: Path | bytes, name: object, output_names: list[str] | None = None) -> None:
        self.graph, self.name, self.output_names = graph, str(name), output_names
        self._sessions: dict[int, onnxruntime.InferenceSession] = {}  # by process id: threads do not fork

    def __call__(self, images: np.ndarray) -> Outputs:
        """The graph's outputs by name. `images` must have the dtype and layout of its input."""
        try:
            session = self._get_session()
            names = self.output_names or [output.name for output in session.get_outputs()]
            arrays = session.run(names, {session.get_inputs()[0].name: np.ascontiguousarray(images)})
        except Exception as error:  # ONNX Runtime's errors have no other common base class
            raise HandBenchError(
                f"{self.name} failed on an input of shape {images.shape}: {error}"
            ) from error
        return dict(zip(names, arrays, strict=True))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sessions": {}}

    def _get_session(self) -> onnxruntime.InferenceSession:
        with _SESSION_LOCK:
            if os.getpid() not in self._sessions:
                options = onnxruntime.SessionOptions()
                options.intra_op_num_threads, options.log_severity_level = get_thread_count(), 4
                # Idle threads of one session would otherwise spin on the cores that the next one needs.
                options.add_session_config_entry("session.force_spinning_stop", "1")
                self._sessions[os.getpid()] = onnxruntime.InferenceSession(
                    self.graph, options, providers=["CPUExecutionProvider"]
                )
            return self._sessions[os.getpid()]


def get_thread_count() -> int:
    """The number of threads that a new session uses."""
    setting = os.environ.get("OMP_NUM_THREADS", "")
    return int(setting) if setting.isdecimal() else min(get_cpu_count(), _MAX_DEFAULT_THREADS)


def describe_runtime(precision: str) -> str:
    """The value of `Model.runtime` for graphs of this precision."""
    return f"ONNX Runtime {onnxruntime.__version__}, {precision}"
