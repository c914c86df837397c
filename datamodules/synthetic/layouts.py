"""Writing synthetic data sets in the layouts of CelebA, Animal Faces, MT and CycleGAN's data sets."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from datamodules.synthetic.creatures import Species, sample_pose
from datamodules.synthetic.faces import ATTRIBUTES, Face, Makeup

SOURCE_SPECIES_COUNT = 40
UNSEEN_SPECIES_COUNT = 10


def write_celeba(root: Path, count: int = 2000) -> None:
    """Write `count` faces to `root` in CelebA's layout: 80% train, 10% val and 10% test."""
    rng = np.random.default_rng(1)
    attribute_lines = [str(count), " ".join(ATTRIBUTES)]
    partition_lines = []
    for number in range(1, count + 1):
        face = Face.sample_random(rng)
        file_name = f"{number:06d}.jpg"
        _save_image(face.draw().render_image(), root / "img_align_celeba" / file_name)
        values = [" 1" if attribute in face.attributes else "-1" for attribute in ATTRIBUTES]
        attribute_lines.append(" ".join([file_name, *values]))
        if number <= 0.8 * count:
            partition = 0
        elif number <= 0.9 * count:
            partition = 1
        else:
            partition = 2
        partition_lines.append(f"{file_name} {partition}")
    _write_lines(root / "list_attr_celeba.txt", attribute_lines)
    _write_lines(root / "list_eval_partition.txt", partition_lines)


def get_all_species() -> list[Species]:
    """Return the species that `write_animal_faces` writes: the source species, then the unseen ones."""
    rng = np.random.default_rng(2)
    return [Species.sample_random(rng) for _ in range(SOURCE_SPECIES_COUNT + UNSEEN_SPECIES_COUNT)]


def get_unseen_species() -> list[Species]:
    """Return the species of the test list that `write_animal_faces` writes."""
    return get_all_species()[SOURCE_SPECIES_COUNT:]


def write_animal_faces(root: Path, image_count: int = 40) -> None:
    """Write `image_count` images per species to `root`, with Animal Faces' training and test lists."""
    rng = np.random.default_rng(3)
    file_names = []
    for species_index, species in enumerate(get_all_species()):
        for image_index in range(image_count):
            file_name = f"species_{species_index:02d}/{image_index:03d}.jpg"
            _save_image(species.draw(sample_pose(rng)).render_image(), root / file_name)
            file_names.append(file_name)
    training_count = SOURCE_SPECIES_COUNT * image_count
    _write_lines(root / "animals_list_train.txt", file_names[:training_count])
    _write_lines(root / "animals_list_test.txt", file_names[training_count:])


def sample_bare_face(rng: np.random.Generator) -> Face:
    """Sample a face with no makeup, and with nothing that covers its eyes or lips."""
    face = Face.sample_random(rng)
    return replace(face, attributes=face.attributes - {"Eyeglasses", "Mustache"})


def write_mt(root: Path, image_count: int = 500) -> None:
    """Write `image_count` faces per domain to `root`, with their masks, in MT's layout."""
    rng = np.random.default_rng(4)
    for domain in ("non-makeup", "makeup"):
        for index in range(image_count):
            face = sample_bare_face(rng)
            if domain == "makeup":
                face = replace(face, makeup=Makeup.sample_random(rng))
            canvas = face.draw()
            _save_image(canvas.render_image(), root / "images" / domain / f"{index:04d}.png")
            _save_image(canvas.render_mask(), root / "segs" / domain / f"{index:04d}.png")


def write_two_domains(root: Path, image_count: int = 300) -> None:
    """Write `image_count` faces per domain in CycleGAN's layout: A has black hair, B is blond, and 20% are test."""
    rng = np.random.default_rng(5)
    for domain, hair_color in (("A", "Black_Hair"), ("B", "Blond_Hair")):
        for index in range(image_count):
            split = "test" if index % 5 == 4 else "train"
            face = Face.sample_random(rng).with_attribute(hair_color)
            _save_image(face.draw().render_image(), root / f"{split}{domain}" / f"{index:04d}.jpg")


def _save_image(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=95, subsampling=0, compress_level=1)


def _write_lines(path: Path, lines: list[str]) -> None:
    path.write_text("\n".join(lines) + "\n")


# The writer for each data module, by class name
WRITERS: dict[str, Callable[[Path], None]] = {
    "CelebA": write_celeba,
    "AnimalFaces": write_animal_faces,
    "MakeupTransfer": write_mt,
    "TwoDomains": write_two_domains,
    "UnfairK": write_animal_faces,
}
