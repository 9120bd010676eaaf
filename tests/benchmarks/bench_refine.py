"""`evaluate --refine` beside the time spent inside its network.

    python tests/benchmarks/bench_refine.py [MODEL]

"pipeline" is the path from decoded images to masks, on rendered test frames and on the same frames enlarged
to 12 megapixels. "evaluate" adds decoding, hashing and counting pixels.
"""

import sys
import time
from itertools import batched

import hand_bench
import zoo
from hand_bench.inference.pipeline import Pipeline


class NetworkTimer:
    def __init__(self, model):
        self.seconds, self._run_network = 0.0, model.run_network
        model.run_network = self

    def __call__(self, name, images):
        start = time.perf_counter()
        outputs = self._run_network(name, images)
        self.seconds += time.perf_counter() - start
        return outputs

    def report(self, title, work, frame_count):
        work()  # warms up each batch shape
        self.seconds, start = 0.0, time.perf_counter()
        work()
        ratio = (time.perf_counter() - start) / self.seconds
        print(f"{title}: network {1e3 * self.seconds / frame_count:.0f} ms a frame; in all {ratio:.2f}x that")


def main():
    model = zoo.get(sys.argv[1] if sys.argv[1:] else "fingerseg", pretrained=True)
    timer, frames = NetworkTimer(model), hand_bench.load("synth-finger", split="test").select(range(64))
    pipeline = Pipeline(model, refine=True, schema="finger", benchmark=True)
    images = [row["image"] for row in frames]
    large = [image.resize((4000, 3000)) for image in images[:4]]
    timer.report(
        "pipeline, 320x320", lambda: list(map(pipeline.predict_masks, batched(images, 8, strict=True))), 64
    )
    timer.report("pipeline, 12 MP", lambda: pipeline.predict_masks(large), 4)
    timer.report(
        "evaluate, 320x320", lambda: hand_bench.evaluate(model, frames, refine=True, count_cost=False), 64
    )


if __name__ == "__main__":
    main()
