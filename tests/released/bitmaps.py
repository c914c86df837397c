"""The data of the released runs. Version 1 knew data by its files' sizes, which for bitmaps no encoder changes."""

import shutil
from pathlib import Path

from PIL import Image

from datamodules.synthetic import layouts


def write_data(root):
    layouts.write_celeba(root / "celeba", count=40)
    layouts.write_mt(root / "mt", image_count=6)
    layouts.write_animal_faces(root / "animals", image_count=4)
    for species in range(4):  # with only train/ and test/, version 1 validated on test/
        for file in (root / "animals" / f"species_0{species}").iterdir():
            target = root / "kinds" / ("test" if file.stem == "003" else "train") / file.parent.name / file.name
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, target)
    for file in [*Path(root).rglob("*.jpg"), *Path(root).rglob("*.png")]:
        Image.open(file).save(file.with_suffix(".bmp"))
        file.unlink()
    for listing in (root / "animals").glob("*.txt"):
        listing.write_text(listing.read_text().replace(".jpg", ".bmp"))
    shutil.copy(root / "celeba/img_align_celeba/000001.bmp", root / "celeba/img_align_celeba/000040.bmp")
