"""Copy each weight set's test scores from its reproduced leaderboard rows into its record.

python scripts/record_scores.py
"""

from hand_bench.io.files import write_text
from leaderboard.submissions import store
from zoo.pretrained import WEIGHTS_DIRECTORY, load_weight_records
from zoo.record import RECORD_FILE


def main() -> None:
    rows = store.load_installed_entries()
    results = [row.entry.result for row in rows if row.attestation and not row.entry.result.at_points]
    for name, record in load_weight_records().items():
        scores = {title: miou for title, miou in record.scores.items() if title.endswith(" val")}
        for result in sorted(results, key=lambda result: (result.dataset, result.refine)):
            if result.weights_sha256 == record.sha256:
                subset = f", first {result.samples} frames" * result.partial
                scores[f"{result.dataset} test{subset}" + ", refined" * result.refine] = round(result.miou, 4)
        write_text(WEIGHTS_DIRECTORY / name / RECORD_FILE, record.replace(scores=scores).to_json())


if __name__ == "__main__":
    main()
