"""Digits, MNIST and CIFAR-10, as images of shape (count, channels, height, width) in [0, 1]."""

import gzip
import math
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flowsim.core.arguments import InputError, checks_keywords, count, look_up, missing_extra
from flowsim.results.files import FileName, user_path

with missing_extra("torch"):
    import pooch

Bytes = NDArray[np.uint8]

_CLASSES = 10
_CIFAR_SHAPE = (3, 32, 32)
_DIGITS_FOR_TRAINING = 1500


class MissingData(InputError):
    """A file is absent, rather than damaged."""


class Source(NamedTuple):
    url: str
    checksums: dict[str, str]


SOURCES = {
    "mnist": Source(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        {
            "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
        },
    ),
    "cifar-10": Source(
        "https://www.cs.toronto.edu/~kriz/",
        {"cifar-10-binary.tar.gz": "md5:c32a1d4ab5d03f1284b67883e8d87530"},
    ),
}


def _downloaded(name: str, file: str) -> Path:
    """The cache folder, once it holds ``file``, unpacked if it is an archive."""
    source = SOURCES[name]
    cache = pooch.create(pooch.os_cache("flowsim") / name, source.url, registry=source.checksums)
    unpack = pooch.Untar(extract_dir=".") if file.endswith(".tar.gz") else None
    try:
        cache.fetch(file, processor=unpack)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{source.url}{file} could not be downloaded intact; name a folder that holds the "
            f"data instead ({error})"
        ) from None
    return cache.abspath


def _checked_labels(labels: Bytes, file: Path) -> Bytes:
    if labels.max(initial=0) >= _CLASSES:
        raise InputError(f"{file} holds the label {labels.max()}, but labels run from 0 to 9")
    return labels


def _read_idx(file: Path, axes: int) -> Bytes:
    try:
        raw = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{file} is not a whole gzip file ({error})") from None
    header = 4 + 4 * axes
    if len(raw) < header or raw[:4] != bytes([0, 0, 8, axes]):
        raise InputError(f"{file} is not an IDX file of bytes with {axes} axes")
    shape = np.frombuffer(raw, ">u4", axes, offset=4).tolist()
    if len(raw) - header != math.prod(shape):
        raise InputError(f"{file} has {len(raw) - header} bytes of data, not {math.prod(shape)}")
    return np.frombuffer(raw, np.uint8, offset=header).reshape(shape)


def _find_idx(folder: Path | None, name: str) -> Path:
    if folder is None:
        return _downloaded("mnist", f"{name}.gz") / f"{name}.gz"
    # Some unpackers turn "-idx" into ".idx", and torchvision keeps its copy in MNIST/raw.
    for place in (folder, folder / "MNIST" / "raw"):
        for spelling in (name, f"{name}.gz", name.replace("-idx", ".idx")):
            if (place / spelling).is_file():
                return place / spelling
    raise MissingData(f"{folder} holds neither {name} nor {name}.gz")


def _mnist(folder: Path | None, test: bool) -> tuple[Bytes, Bytes, int]:
    part = "t10k" if test else "train"
    images = _read_idx(_find_idx(folder, f"{part}-images-idx3-ubyte"), 3)
    labels = _read_idx(file := _find_idx(folder, f"{part}-labels-idx1-ubyte"), 1)
    if len(images) != len(labels):
        raise InputError(f"{file} has {len(labels)} labels, but there are {len(images)} images")
    return images[:, None], _checked_labels(labels, file), 255


def _read_cifar_batch(file: Path) -> Bytes:
    raw, width = np.fromfile(file, np.uint8), 1 + math.prod(_CIFAR_SHAPE)
    if not raw.size or raw.size % width:
        raise InputError(f"{file} is empty, or ends inside a record of {width} bytes")
    _checked_labels(raw[::width], file)
    return raw.reshape(-1, width)


def _cifar(folder: Path | None, test: bool) -> tuple[Bytes, Bytes, int]:
    folder = folder or _downloaded("cifar-10", "cifar-10-binary.tar.gz")
    pattern = "test_batch.bin" if test else "data_batch_[1-5].bin"
    files = sorted(folder.glob(pattern)) or sorted(folder.glob(f"cifar-10-batches-bin/{pattern}"))
    if not files:
        raise MissingData(f"{folder} holds no {pattern}; flowsim reads CIFAR-10's binary version")
    records = np.concatenate([_read_cifar_batch(file) for file in files])
    return records[:, 1:].reshape(-1, *_CIFAR_SHAPE), records[:, 0], 255


def _digits(folder: Path | None, test: bool) -> tuple[Bytes, Bytes, int]:
    if folder is not None:
        raise InputError("digits come with scikit-learn, and take no folder")
    with missing_extra("torch"):
        from sklearn.datasets import load_digits

    digits = load_digits()
    part = slice(_DIGITS_FOR_TRAINING, None) if test else slice(_DIGITS_FOR_TRAINING)
    return digits.images[part, None], digits.target[part], 16


DATASETS: dict[str, Callable[[Path | None, bool], tuple[Bytes, Bytes, int]]] = {
    "digits": _digits,
    "mnist": _mnist,
    "cifar-10": _cifar,
}


@checks_keywords()
def dataset(
    name: str = "digits",
    folder: FileName | None = None,
    *,
    test: bool = False,
    samples: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Images and their labels: "digits", "mnist" or "cifar-10".

    Args:
        folder: Where the official files are. By default they are downloaded into a cache.
        test: The test set, instead of the training set.
        samples: Take only the first so many.
    """
    read = look_up("data set", name, DATASETS)
    images, labels, white = read(None if folder is None else user_path(folder), test)
    size = len(labels) if samples is None else count("samples", samples, 1, len(labels))
    pixels = torch.tensor(images[:size], dtype=torch.float32).div_(white)
    return pixels, torch.tensor(labels[:size], dtype=torch.int64)
