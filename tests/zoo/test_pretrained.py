"""The shipped weights score what their records, their leaderboard rows and the manual say."""

import functools
from pathlib import Path

import numpy as np
import pytest

import hand_bench
import zoo
from leaderboard.submissions import store
from zoo.pretrained import WEIGHTS_DIRECTORY, load_weight_records

ROOT = Path(__file__).parents[2]
RECORDS = load_weight_records()
PROBES = [f"Model-labelled probes, {kind} photographs" for kind in ("whole", "close")]
PHOTO_MEASURES = [
    *PROBES,
    *(f"{name}, turned" for name in PROBES),
    "Hands found at a table",
    "Empty scenes with a false hand",
]


@functools.cache
def load_reproduced_results():
    rows = store.load_installed_entries()
    results = [row.entry.result for row in rows if row.attestation]
    return {(result.weights_sha256, result.dataset, result.refine): result for result in results}


def get_scored_schema(name):
    return "parsing" if RECORDS[name].schema["name"] == "parsing" else "finger"


def assert_scores_as_its_row(name, frames, dataset, refine):
    """Scores the first frames again, and compares the counts with those that the row keeps for them."""
    row = load_reproduced_results()[RECORDS[name].sha256, dataset, refine]
    again = hand_bench.evaluate(zoo.get(name), frames, refine=refine)
    stored = row.image_counts[[row.per_image.ids.index(frame) for frame in again.per_image.ids]]
    np.testing.assert_allclose(again.image_counts.sum(0), stored.sum(0), rtol=0.02, atol=30)


@pytest.mark.parametrize("name", RECORDS)
def test_weight_set_trained_only_on_what_may_ship(name):
    record = RECORDS[name]
    assert (record.name, record.licence) == (name, "Apache-2.0")
    assert set(record.trained_on) <= {"imagenet", "lvd-142m", "synth-finger", "synth-parsing"}


def test_bundled_weights_fit_in_82_mb():
    assert 0 < sum(path.stat().st_size for path in WEIGHTS_DIRECTORY.glob("*/*")) <= 82e6


@pytest.mark.parametrize("name", RECORDS)
def test_record_has_scores_of_its_rows(name):
    record = RECORDS[name]
    tests = {title: miou for title, miou in record.scores.items() if " test" in title}
    assert len(tests) >= 4
    for title, miou in tests.items():
        row = load_reproduced_results()[record.sha256, title.split()[0], title.endswith("refined")]
        assert row.miou == pytest.approx(miou, abs=1e-4)


@pytest.mark.parametrize("name", RECORDS)
def test_weight_set_scores_as_its_row_on_rendered_frames(name):
    dataset = f"synth-{get_scored_schema(name)}"
    assert_scores_as_its_row(name, hand_bench.load(dataset, "test").select(range(16)), dataset, refine=True)


@pytest.mark.parametrize("name", RECORDS)
def test_weight_set_scores_as_its_row_on_rhd(samples, name):
    dataset = f"rhd-{get_scored_schema(name)}"
    frames = hand_bench.load(dataset, "test", root=samples / "data/rhd/RHD_published_v2", partial=True)
    assert_scores_as_its_row(name, frames.select(range(16)), dataset, refine=False)


@pytest.mark.parametrize("name", ["fingerseg.synth", pytest.param("dinov2-s.synth", marks=pytest.mark.slow)])
def test_weight_set_scores_as_its_record_on_real_images(samples, name, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    from measure_photos import Measurer, ParserPredictor

    scores = Measurer(ParserPredictor(name), samples / "data").measure_photos()
    assert scores[PROBES[1]] == pytest.approx(RECORDS[name].photo_scores[PROBES[1]], abs=0.5)


def format_row(*cells):
    return f"| {' | '.join(cells)} |"


def format_both_passes(record, title):
    return f"{100 * record.scores[title]:.1f}, **{100 * record.scores[f'{title}, refined']:.1f}**"


@pytest.mark.parametrize("name", RECORDS)
def test_manual_gives_records_figures(name):
    record, page = RECORDS[name], (ROOT / "docs/weights.md").read_text("utf-8")
    schemas = [schema for schema in ("finger", "parsing") if f"synth-{schema} test" in record.scores]
    assert schemas
    for schema in schemas:
        titles = f"synth-{schema} test", f"rhd-{schema} test, first 104 frames"
        cells = [format_both_passes(record, title) for title in titles]
        assert format_row(f"`{record.architecture}`", f"`{schema}`", *cells) in page
    if record.photo_scores:
        cells = [f"{record.photo_scores[measure]:.1f}" for measure in PHOTO_MEASURES]
        assert format_row(f"`{record.architecture}`", *cells) in page


def test_readme_gives_records_figures():
    page, records = (
        (ROOT / "README.md").read_text("utf-8"),
        [RECORDS["dinov2-s.synth"], RECORDS["fingerseg.synth"]],
    )
    for title in ("synth-finger test, refined", "rhd-finger test, first 104 frames, refined"):
        assert format_row(*(f"{100 * record.scores[title]:.1f}" for record in records)) in page
    for measure in PROBES:
        assert format_row(*(f"{record.photo_scores[measure]:.0f}%" for record in records)) in page
