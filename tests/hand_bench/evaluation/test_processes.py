import multiprocessing

import numpy as np
import pytest
import torch.distributed as dist

from hand_bench import HandBenchError, evaluate, score


def score_in_group(rank, store, dataset, directory, predictions):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    seen, outputs = [], {"save_predictions": directory / "masks", "worst": directory / "worst.png"}

    def perfect_unless_one_pixel(image):
        seen.append(image)
        mask = np.asarray(image).any(2)
        return mask * (mask.sum() > 1)

    result = evaluate(perfect_unless_one_pixel, dataset, batch_size=1, distributed=True, **outputs)
    with pytest.raises(HandBenchError, match="exists"):  # only the first process looks, but both must stop
        evaluate(perfect_unless_one_pixel, dataset, distributed=True, **outputs)
    with pytest.raises(HandBenchError, match="Sample a1") as error:
        evaluate(lambda image: np.full((1, 4), 9 * rank), dataset, batch_size=1, distributed=True)
    if rank == 0:  # alone, as in a user's own training loop
        assert evaluate(lambda image: np.asarray(image).any(2), dataset).miou == 1
    predictions.put((rank, len(seen), round(result.miou, 4), result.samples, error.type))
    dist.destroy_process_group()


def test_uneven_shards_repeat_no_sample_and_errors_reach_all_ranks(tmp_path, make_dataset):
    dataset = make_dataset({"b": [[1, 0, 0, 0]], "a1": [[1, 1, 1, 0]], "a2": [[1, 1, 1, 0]]}, "hand")
    context = multiprocessing.get_context("fork")
    predictions = context.Queue()
    arguments = (tmp_path / "store", dataset, tmp_path, predictions)
    processes = [
        context.Process(target=score_in_group, args=(rank, *arguments), daemon=True) for rank in range(2)
    ]
    for process in processes:
        process.start()
    assert sorted(predictions.get(timeout=120) for _ in processes) == [
        (0, 2, 0.8452, 3, HandBenchError),
        (1, 1, 0.8452, 3, HandBenchError),
    ]
    assert round(score(tmp_path / "masks", dataset).miou, 4) == 0.8452
