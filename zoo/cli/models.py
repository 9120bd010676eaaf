"""`hand-bench models`."""

import json as json_module

from hand_bench.cli import options as common
from zoo.cli.options import Plugin


def models(json: common.Json = False, plugin: Plugin = None) -> None:
    """List the architectures and their weights."""
    from hand_bench.runtime.terminal import build_table, stdout
    from zoo.plugins import load_installed_plugins
    from zoo.pretrained import load_weight_records
    from zoo.registry import ARCHITECTURES

    load_installed_plugins()
    records = load_weight_records(third_party=True)
    rows = [
        {
            "name": name,
            "schema": architecture.schema,
            "weights": [key for key, record in records.items() if record.architecture == name],
            "description": architecture.description,
            "paper": architecture.paper,
            "options": architecture.choices,
        }
        for name, architecture in ARCHITECTURES.items()
    ]
    if json:
        print(json_module.dumps(rows, indent=2))
        return
    cells = [(row["name"], " ".join(row["weights"]) or "-", row["description"]) for row in rows]
    stdout.print(build_table(["model", "weights", "what it is"], cells))
    stdout.print(
        "\nTrain any of them: hand-bench train MODEL --dataset synth-finger --out runs/MODEL", soft_wrap=True
    )
