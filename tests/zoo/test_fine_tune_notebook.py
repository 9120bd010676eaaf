import json
from pathlib import Path

import nbformat
from nbclient import NotebookClient

import zoo

NOTEBOOK = Path(__file__).parents[2] / "examples/fine_tune.ipynb"


def test_notebook_trains_and_submits(tmp_path):
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    (parameters,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    parameters.source += '\nMODEL, STEP_COUNT = "fast-scnn", 2'
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    nbformat.write(notebook, tmp_path / "executed.ipynb")

    shipped, tuned = zoo.get("fast-scnn.synth").record, zoo.get(tmp_path / "runs/tuned").record
    assert tuned.trained_on == [*shipped.trained_on, "unrecorded"]
    entries = list(tmp_path.glob("leaderboard/**/*.json"))
    assert len(entries) == 1, notebook.cells[-1].outputs
    assert json.loads(entries[0].read_text())["result"]["weights_sha256"] == tuned.sha256 != shipped.sha256
