"""The downloadable data sets: URLs, sizes, checksums and terms of use."""

from typing import NamedTuple


class RemoteFile(NamedTuple):
    """One file of a downloadable data set."""

    name: str
    urls: tuple[str, ...]  # tried in order
    size: int  # in bytes
    checksum: str | None  # "algorithm:hex". A zip archive without one is verified by its own CRCs.
    extract: bool = True


class DatasetDownload(NamedTuple):
    """A downloadable data set. Its title and terms of use are printed before the download starts."""

    title: str
    terms: str
    files: tuple[RemoteFile, ...]


def _define_oxford_file(name: str, size: int, md5: str) -> RemoteFile:
    urls = (f"https://thor.robots.ox.ac.uk/pets/{name}", f"https://www.robots.ox.ac.uk/~vgg/data/pets/data/{name}")
    return RemoteFile(name, urls, size, f"md5:{md5}")


def _define_google_drive_file(name: str, file_id: str, size: int, md5: str) -> RemoteFile:
    return RemoteFile(name, (f"https://drive.google.com/uc?id={file_id}",), size, f"md5:{md5}", extract=False)


def _define_cyclegan_download(name: str, image_source: str, size: int, sha256: str) -> DatasetDownload:
    urls = tuple(f"{scheme}://efrosgans.eecs.berkeley.edu/cyclegan/datasets/{name}.zip" for scheme in ("https", "http"))
    return DatasetDownload(
        f"CycleGAN's {name} (Zhu et al., ICCV 2017)",
        f"The authors state no license. The images are from {image_source}, whose terms apply.",
        (RemoteFile(f"{name}.zip", urls, size, f"sha256:{sha256}"),),
    )


# The MD5s and their URLs are from torchvision; the sizes and SHA-256s are from TensorFlow Datasets.
CYCLEGAN_DATASETS = {  # the images' source, the archive's size and its SHA-256
    "apple2orange": ("ImageNet", 78456409, "845a191e9af8926408ea597001cd03a452e3300a1f44a79fe329b3d59f6e3eb8"),
    "horse2zebra": ("ImageNet", 116867962, "a74d9d392eecca9966b51287a76ca126af473d9de4f3e8fc0e9cda08fa1730a1"),
    "summer2winter_yosemite": ("Flickr", 132640856, "167fe1726807a9d22bd106b4a6c0bd7953b688af924ac1bf967439c4961e49f9"),
    "iphone2dslr_flower": ("Flickr", 339964458, "8fcb5e374d631b107e1d961b8c4cd0a186aa2a4ff3e279923f4c426128de7113"),
    "cezanne2photo": (
        "WikiArt and Flickr",
        279885071,
        "3a6c10ca21f9485862f1cbd707744b9dc258954a04631271d23a3605eeb63cff",
    ),
    "monet2photo": (
        "WikiArt and Flickr",
        305231073,
        "88f91b00fc228f97c9411fbf1880ec1d119c98f1722e4cfcfaa2fb35fac05b04",
    ),
    "ukiyoe2photo": (
        "WikiArt and Flickr",
        292946532,
        "02a2a2fb5ecf425ca1bf86aca7304377da64a2a1d3b86df54eb65e4068bf3b08",
    ),
    "vangogh2photo": (
        "WikiArt and Flickr",
        306590349,
        "362c3473e70be0944bda08d49d660eafdc2854df55d697835b8186d1d79caaff",
    ),
}
DOWNLOADS = {
    "pets": DatasetDownload(
        "Oxford-IIIT Pet (Parkhi, Vedaldi, Zisserman and Jawahar, CVPR 2012)",
        "CC BY-SA 4.0; the images' owners keep their copyright, and the archive's README says research only. "
        "See https://www.robots.ox.ac.uk/~vgg/data/pets/.",
        (
            _define_oxford_file("annotations.tar.gz", 19173078, "95a8c909bbe2e81eed6a22bccdf3f68f"),
            _define_oxford_file("images.tar.gz", 791918971, "5c4f3ee8e5d25df40f4fd59a7f44e54c"),
        ),
    ),
    "celeba": DatasetDownload(
        "CelebA (Liu, Luo, Wang and Tang, ICCV 2015)",
        "Non-commercial research only; no redistribution. See https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html.",
        (
            _define_google_drive_file(
                "list_eval_partition.txt", "0B7EVK8r0v71pY0NSMzRuSXJEVkk", 2836386, "d32c9cbf5e040fd4025c592c306e6668"
            ),
            _define_google_drive_file(
                "list_attr_celeba.txt", "0B7EVK8r0v71pblRyaVFSWGxPY0U", 26721026, "75e246fa4810816ffd6ee81facbd244c"
            ),
            _define_google_drive_file(
                "img_align_celeba.zip", "0B7EVK8r0v71pZjFTYXZWM3FlRnM", 1443490838, "00d2c5bc6d35e252742224ab0c1e8fcb"
            ),
        ),
    ),
    "afhq": DatasetDownload(
        "AFHQ (from StarGAN v2)",
        "CC BY-NC 4.0, by NAVER Corporation. See https://github.com/clovaai/stargan-v2.",
        # Its authors publish neither a checksum nor a size, so this size is approximate.
        (RemoteFile("afhq.zip", ("https://www.dropbox.com/s/t9l9o3vsx2jai3z/afhq.zip?dl=1",), 700_000_000, None),),
    ),
    **{name: _define_cyclegan_download(name, *arguments) for name, arguments in CYCLEGAN_DATASETS.items()},
}
