"""Gather openly licensed photographs without people, as backgrounds for the renderer.

    python scripts/collect_backgrounds.py FOLDER

Needs Debian's `apt-get` and `dpkg-deb` (about 270 MB is downloaded, nothing is installed) and scikit-image.
FOLDER/CREDITS.txt lists each photograph's source, with the packages' own statements of authors and terms.
"""

import argparse
import inspect
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import skimage.data
from PIL import Image

from hand_bench.io.files import write_directory_atomically

LONGER_SIDE = 640

# Package: where its pictures lie under /usr/share, and those that are photographs and show nobody.
DEBIAN = {
    "mate-backgrounds": (
        "backgrounds/mate/nature/{}.jpg",
        "Aqua Blinds Dune FreshFlower Garden GreenMeadow LadyBird RainDrops Storm TwoWings Wood YellowFlower",
    ),
    "plasma-workspace-wallpapers": (
        "wallpapers/{}/contents/images/2560x1600.jpg",
        "Autumn BytheWater ColdRipple ColorfulCups EveningGlow FallenLeaf Grey Kite OneStandsOut Path",
    ),
    "lomiri-wallpapers-16.04": (
        "backgrounds/{}_by_*.jpg",
        "Bridge Dragonfly Picture_0B Picture_1A Wine aitzgorri analogpattern free friends greentock life "
        "picosdeeuropa seeding sunset",
    ),
    "lomiri-wallpapers-20.04": ("backgrounds/{}_by_*.jpg", "Kleiber"),
    "opencv-doc": (
        "doc/opencv-doc/examples/data/{}.*",
        "aero1 aero3 aloeL board box_in_scene building butterfly ela_original fruits home rubberwhale1 "
        "squirrel_cls stuff",
    ),
}
SCIKIT_IMAGE = ("brick", "chelsea", "coffee", "grass", "gravel", "rocket")


def from_debian(package: str, scratch: Path, credits: list[str]) -> Iterator[tuple[str, Image.Image]]:
    pattern, names = DEBIAN[package]
    subprocess.run(["apt-get", "download", package], cwd=scratch, check=True)
    archive = next(scratch.glob(f"{package}_*.deb"))
    subprocess.run(["dpkg-deb", "--extract", archive, scratch / package], check=True)
    share = scratch / package / "usr/share"
    terms = (share / "doc" / package / "copyright").read_text(encoding="utf-8")
    credits.append(f"===== {package}-*.jpg: shrunk from Debian's {archive.name}\n{names}\n\n{terms}")
    for name in names.split():
        yield f"{package}-{name}", Image.open(next(share.glob(pattern.format(name))))


def from_scikit_image(credits: list[str]) -> Iterator[tuple[str, Image.Image]]:
    for name in SCIKIT_IMAGE:
        sample = getattr(skimage.data, name)
        credits.append(f"===== scikit-image-{name}.jpg: skimage.data.{name}\n\n{inspect.getdoc(sample)}")
        yield f"scikit-image-{name}", Image.fromarray(sample())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--overwrite", action="store_true")
    arguments = parser.parse_args()
    credits: list[str] = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        write_directory_atomically(arguments.folder, overwrite=arguments.overwrite) as out,
    ):
        sources = [from_debian(package, Path(scratch), credits) for package in DEBIAN]
        for source in [*sources, from_scikit_image(credits)]:
            for name, image in source:
                image.thumbnail((LONGER_SIDE, LONGER_SIDE))
                image.convert("RGB").save(out / f"{name}.jpg", quality=92)
        (out / "CREDITS.txt").write_text("\n\n".join(credits), encoding="utf-8")
    print(f"{len(list(arguments.folder.glob('*.jpg')))} photographs in {arguments.folder}")


if __name__ == "__main__":
    main()
