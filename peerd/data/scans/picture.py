"""PNG, JPEG, TIFF and their like, read by Pillow. The pages of a TIFF file can be a volume."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence

from peerd.data.scans.scan import (
    MAX_IMAGE_BYTES,
    MAX_IMAGE_PIXELS,
    ImageFormat,
    Scan,
    UnusableImage,
    Values,
    check_bytes,
    check_size,
    not_a_volume,
    window,
    with_suffix,
)

# Pillow knows more formats, but some of them start other programs.
PILLOW_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
_START = re.compile(
    rb"\x89PNG|\xff\xd8\xff|BM....\0\0\0\0|II[*+]\0|MM\0[*+]|RIFF....WEBP|GIF8|P[1-6]\s+[#0-9]",
    re.S,
)

# The limit here is lower than Pillow's, and damaged metadata is no reason to speak up.
warnings.filterwarnings("ignore", module=r"PIL\.")


class PictureFormat(ImageFormat):
    name = "picture"
    suffixes = frozenset(
        {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".gif"}
        | {".pbm", ".pgm", ".ppm", ".pnm"}
    )

    def __init__(self, *, as_mask: bool = False) -> None:
        self._as_mask = as_mask

    def recognises(self, start: bytes) -> bool:
        return bool(_START.match(start))

    def is_volume(self, file: Path) -> bool:
        with open_picture(file) as image:
            return image.format == "TIFF" and getattr(image, "n_frames", 1) > 1

    def read(self, files: Sequence[Path], dimensions: int) -> Scan:
        if dimensions == 3 and not self.is_volume(files[0]):
            raise not_a_volume()
        with open_picture(files[0]) as image:
            display, lossy = window(0, white_of(image)), image.format == "JPEG"
            if dimensions == 2:
                more = image.format == "TIFF" and getattr(image, "is_animated", False)
                values = self._values(image)
                return Scan(values, write_png, display=display, lossy=lossy, has_more_frames=more)
            check_size((getattr(image, "n_frames", 1), len(image.getbands()), *image.size), 3)
            size, pages = image.size, []
            for page in ImageSequence.Iterator(image):
                if page.size != size:
                    raise UnusableImage("a TIFF file whose pages differ in size")
                pages.append(self._values(page).transpose(0, 2, 1))
            return Scan(np.stack(pages, axis=-1), _write_pages, display=display)

    def _values(self, image: Image.Image) -> Values:
        # A mask's numbers are the places in its palette, whatever colours they are shown in.
        image = upright(image)
        values = np.array(image if self._as_mask and image.mode in "1P" else opaque(image))
        return values[None] if values.ndim == 2 else values.transpose(2, 0, 1)


@contextmanager
def open_picture(path: Path) -> Iterator[Image.Image]:
    check_bytes(path, MAX_IMAGE_BYTES)
    try:
        # Given a path, Pillow maps the file, and then scrambles a TIFF that is turned.
        with path.open("rb") as file, Image.open(file, formats=PILLOW_FORMATS) as image:
            check_size(image.size, 2)
            yield image
    except Image.DecompressionBombError:
        raise UnusableImage(f"an image over {MAX_IMAGE_PIXELS:,} pixels") from None


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def white_of(image: Image.Image) -> float:
    return 1.0 if image.mode == "F" else 65535 if is_deep(image) else 255


def upright(image: Image.Image) -> Image.Image:
    """Turned as its EXIF tag says, and with 0 for black."""
    photometric = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation)
    ImageOps.exif_transpose(image, in_place=True)
    if is_deep(image) and photometric == 0:  # Pillow undoes WhiteIsZero only up to 8 bits
        return Image.fromarray(white_of(image) - np.asarray(image))
    return image


def opaque(image: Image.Image) -> Image.Image:
    """Grey of any depth, or RGB, laid over white where it is transparent."""
    if is_deep(image):  # Pillow's own conversion would clip these to white
        if "transparency" not in image.info:
            return image
        values = np.array(image)
        values[values == image.info["transparency"]] = white_of(image)
        return Image.fromarray(values)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "L" else image.convert("RGB")


def write_png(mask: Values, stem: Path) -> Path:
    Image.fromarray(mask).save(path := with_suffix(stem, ".png"))
    return path


def _write_pages(mask: Values, stem: Path) -> Path:
    first, *others = map(Image.fromarray, np.ascontiguousarray(mask.T))
    first.save(path := with_suffix(stem, ".tif"), save_all=True, append_images=others)
    return path
