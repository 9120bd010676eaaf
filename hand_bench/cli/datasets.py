"""`hand-bench datasets`."""

import json as json_module
from pathlib import Path

from hand_bench.cli import options


def datasets(json: options.Json = False) -> None:
    """List the datasets, which are ready here, and how to get the rest."""
    from hand_bench.data.prepared_settings import load_prepared_settings
    from hand_bench.data.registry import DATASETS, HUB_PREFIX
    from hand_bench.runtime.terminal import build_table, stdout

    rows, cells, roots = [], [], load_prepared_settings().roots
    for name, entry in DATASETS.items():
        root = roots.get(entry.family)
        present = root is not None and (root.startswith(HUB_PREFIX) or Path(root).exists())
        ready = present or entry.built_in
        rows.append(
            {
                "name": name,
                "version": entry.version,
                "schema": entry.schema,
                "splits": dict(entry.splits),
                "photographs": entry.photographs,
                "at_points": entry.at_points,
                "ready": ready,
                "root": root if present else None,
                "how_to_get": entry.how_to_get,
            }
        )
        splits = "\n".join(f"{split} {size:,}" if size else split for split, size in entry.splits.items())
        where = f"ready: {root if present else entry.how_to_get}" if ready else entry.how_to_get
        schema = (entry.schema or "yours") + ("\nat points" if entry.at_points else "")
        cells.append((name, schema, splits or "yours", where))
    if json:
        print(json_module.dumps(rows, indent=2))
    else:
        stdout.print(build_table(["dataset", "schema", "splits", "here, or how to get it"], cells))
