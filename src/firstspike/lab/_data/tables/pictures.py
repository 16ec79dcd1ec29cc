"""PNG and JPEG files in a folder for each class, as a table with a row for each image."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image, ImageOps

from firstspike._graph.image_layout import ImageShape, has_channels_last, layout_of
from firstspike._graph.legend import listing
from firstspike._runtime.threads import in_chunks
from firstspike.lab._data.tables.arrays import matrix_table, with_labels
from firstspike.lab._data.tables.files import PARTS, part_in
from firstspike.lab._data.tables.table import MAX_COLUMNS, MAX_VALUES, Table

_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp")
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP")
_OF_THE_SYSTEM = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")
_DAMAGE = OSError, SyntaxError, ValueError, EOFError, IndexError, Image.DecompressionBombError
_IMAGES_AT_ONCE = 64


def has_pictures(path: Path) -> bool:
    """Whether the path is an image, or a folder with one somewhere below it."""
    return any(map(_is_picture, _files(path)))


def picture_folders(folder: Path) -> list[Path]:
    """The folders of a data set's `PARTS`, or else the one folder that holds the classes."""
    inner = _folders(folder)
    parts = [[one for one in inner if part_in(one.name) == part] for part in PARTS]
    # A class may be called `train` too. Then it holds no folders, and there are other classes.
    if parts[0] and (any(map(_folders, parts[0])) or sum(map(len, parts)) == len(inner)):
        if several := next((found for found in parts if len(found) > 1), None):
            raise ValueError(f"{folder} holds both {several[0].name} and {several[1].name}; keep one")
        return [_unwrapped(one) for found in parts for one in found]
    return [folder] if _unwrapped(folder) == folder else picture_folders(inner[0])


def read_pictures(path: Path, size: tuple[int, int] | None, like: ImageShape | None) -> Table:
    """Images in colour as `[3, height, width]`, or grey ones as `[height, width]`.

    Args:
        size: The height and width to which every image is resized.
        like: The shape of the images that these must match, such as a network's.
    """
    files, classes = _listed(path)
    root = path if path.is_dir() else path.parent
    names = [file.relative_to(root).as_posix() for file in files]
    like = layout_of(like)
    is_grey = like is not None and len(like) == 2
    first = _pixels(files[0], names[0], size, is_grey)
    wanted = first.shape[1:] if like is None else like[:2] if has_channels_last(like) else like[-2:]
    if first.size > MAX_COLUMNS or first.size * len(files) > MAX_VALUES:
        raise ValueError(
            f"its {len(files):,} images of {_size(first.shape)} pixels pass the limit of {MAX_COLUMNS:,} "
            f"values in one or {MAX_VALUES:,} in all; pass a smaller size, such as --resize 32x32"
        )
    images = np.empty((len(files), *first.shape), np.uint8)

    def read(rows: slice) -> None:
        for row in range(len(files))[rows]:
            if (pixels := _pixels(files[row], names[row], size, is_grey)).shape[1:] != wanted:
                others = f"{names[0]!r} has" if like is None else "the training images have"
                raise ValueError(
                    f"{names[row]!r} has {_size(pixels.shape)} pixels, but {others} {_size(wanted)}; "
                    f"give all one height and width, as with --resize {_size(wanted)}"
                )
            images[row] = pixels

    in_chunks(read, len(files), _IMAGES_AT_ONCE, f"reading {path.name}")
    if is_grey or (like is None and all((image == image[0]).all() for image in images)):
        images = images[:, 0]
    table = replace(matrix_table(images), files=names)
    return with_labels(table, pa.chunked_array([classes])) if classes else table


def _listed(path: Path) -> tuple[list[Path], list[str]]:
    """The images, and the class of each. Those of a folder without class folders have none."""
    by_class = {one.name: list(_files(one)) for one in _folders(path)}
    others = [one for one in _entries(path) if not one.is_dir()] if path.is_dir() else [path]
    labelled = {file: name for name, found in by_class.items() for file in filter(_is_picture, found)}
    if not (files := list(labelled or filter(_is_picture, others))):
        raise ValueError("it holds no PNG or JPEG images")
    within = [file for found in by_class.values() for file in found if file not in labelled]
    if left_out := within + (list(filter(_is_picture, others)) if labelled else []):
        warnings.warn(
            f"left out of {path}, as no PNG or JPEG image in a class's folder: "
            + listing([file.relative_to(path).as_posix() for file in left_out], 3),
            stacklevel=2,
        )
    return files, list(labelled.values())


def _pixels(file: Path, name: str, size: tuple[int, int] | None, is_grey: bool) -> NDArray[np.uint8]:
    """An image as a viewer shows it, upright and on white, in the shape `[channels, height, width]`."""
    # Only `verify` reads a PNG's checksums, and the file must be opened again after it.
    with _opened(file, name) as stored:
        stored.verify()
    with _opened(file, name) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I"):
            # Pillow would clip 16 bits to 8, and not scale them.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("L" if is_grey else "RGB")
    image = image if size is None else image.resize(size[::-1], Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


@contextmanager
def _opened(file: Path, name: str) -> Iterator[Image.Image]:
    try:
        with Image.open(file, formats=_FORMATS) as image:
            yield image
    except _DAMAGE as error:
        raise ValueError(f"the image {name!r} is damaged or cannot be read: {error}") from None


def _size(shape: ImageShape) -> str:
    return "x".join(map(str, shape[-2:]))


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _OF_THE_SYSTEM


def _entries(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(os.listdir(folder)) if _is_visible(name)]


def _folders(path: Path) -> list[Path]:
    return [one for one in _entries(path) if one.is_dir()] if path.is_dir() else []


def _files(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    for folder, inner, names in os.walk(path):
        inner[:] = sorted(filter(_is_visible, inner))
        yield from (Path(folder, name) for name in sorted(filter(_is_visible, names)))


def _unwrapped(folder: Path) -> Path:
    """An unpacked archive often has one more folder around its content."""
    inner = _folders(folder)
    return inner[0] if len(inner) == 1 and _folders(inner[0]) else folder
