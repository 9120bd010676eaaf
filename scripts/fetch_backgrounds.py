"""Download the 614 photographs that stand behind rendered people when `dinov2-s` trains.

    python scripts/fetch_backgrounds.py FOLDER

They are Flickr photographs under CC BY 2.0: the unperturbed development set of the NIPS 2017 adversarial
competition, less those that show a person. FOLDER/CREDITS.csv names each one's author and source.
"""

import argparse
import codecs
import io
from pathlib import Path
from urllib.request import urlopen

import pandas as pd

from hand_bench.io.files import write_directory_atomically
from hand_bench.io.images import read_image
from hand_bench.runtime.terminal import track_progress
from hand_bench.runtime.threads import thread_map

SOURCE = (
    "https://raw.githubusercontent.com/dongyp13/Translation-Invariant-Attacks/"
    "6555251ccae73d155e5cd58d6f92ff1fdfae5072/dataset"
)
IDS = Path(__file__).with_name("background_ids.txt")
_CREDITS = {"Author": "author", "OriginalLandingURL": "source", "License": "licence"}


def fetch(source: str, ids: list[str], folder: Path) -> None:
    def download(name: str) -> bytes:
        with urlopen(f"{source}/{name}", timeout=60) as response:
            return response.read()

    def save(name: str) -> None:
        read_image(download(f"images/{name}.png"), name).save(folder / f"{name}.jpg", quality=92)

    table = pd.read_csv(io.BytesIO(download("dev_dataset.csv")), dtype=str).set_index("ImageId")
    credits = table.loc[ids, list(_CREDITS)].rename(columns=_CREDITS).rename(index="{}.jpg".format)
    # The source spells non-ASCII letters as octal escapes of their UTF-8 bytes.
    credits["author"] = [codecs.escape_decode(name.encode())[0].decode() for name in credits["author"]]
    credits.to_csv(folder / "CREDITS.csv", index_label="file")
    list(track_progress(thread_map(save, ids), "Downloading", len(ids)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--overwrite", action="store_true")
    arguments = parser.parse_args()
    ids = [name for line in IDS.read_text("utf-8").splitlines()[1:] for name in line.split()]
    with write_directory_atomically(arguments.folder, overwrite=arguments.overwrite) as folder:
        fetch(SOURCE, ids, folder)
    print(f"{len(ids)} photographs in {arguments.folder}")


if __name__ == "__main__":
    main()
