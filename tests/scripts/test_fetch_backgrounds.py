import runpy
from pathlib import Path

from PIL import Image

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts/fetch_backgrounds.py"))


def test_chosen_photographs_arrive_with_their_credits(tmp_path):
    source, out = tmp_path / "source", tmp_path / "out"
    (source / "images").mkdir(parents=True)
    out.mkdir()
    Image.new("RGB", (20, 10), "red").save(source / "images/00e1.png")
    (source / "dev_dataset.csv").write_text(
        "ImageId,OriginalLandingURL,License,Author\n00e1,page,terms,Caf\\303\\251\n00e2,other,terms,Other\n"
    )
    SCRIPT["fetch"](source.as_uri(), ["00e1"], out)
    assert Image.open(out / "00e1.jpg").size == (20, 10)
    assert (out / "CREDITS.csv").read_text("utf-8").splitlines() == [
        "file,author,source,licence",
        "00e1.jpg,Café,page,terms",
    ]
