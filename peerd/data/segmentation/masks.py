"""Read a mask's numbers, and turn them into the task's classes."""

import numpy as np

from peerd.data.scans.cases import same_grid
from peerd.data.scans.formats import read_scan
from peerd.data.scans.scan import Scan, UnusableImage, Values
from peerd.data.scans.sources import ImageSource
from peerd.task.segmentation import SegmentationData

MAX_MASK_VALUE = 65535
MAX_ROUNDING = 0.01  # of a mask that was stored with a slope
MAX_BLURRED_SHARE = 0.02  # of a JPEG mask's marked pixels, which are neither dark nor light


def read_mask(source: ImageSource, image: Scan) -> Values:
    """Whole numbers, on the grid of `image`."""
    try:
        scan = read_scan(source.files, image.values.ndim - 1, as_mask=True)
    except UnusableImage as error:
        raise UnusableImage(f"a mask that is {error}") from None
    if scan.values.shape[1:] != image.values.shape[1:]:
        raise UnusableImage("a mask of another size than its image")
    if not same_grid(image, scan):
        raise UnusableImage("a mask with another origin, direction or spacing than its image")
    return mask_values(scan)


def mask_values(scan: Scan) -> Values:
    values: Values = scan.values[0]
    if scan.lossy:
        blurred = np.count_nonzero((scan.values >= 64) & (scan.values < 192))
        if blurred > MAX_BLURRED_SHARE * np.count_nonzero(scan.values >= 64):
            raise UnusableImage("a JPEG mask that is not black and white")
        return np.where(values >= 128, np.uint16(255), np.uint16(0))
    if len(scan.values) > 1 and (len(scan.values) != 3 or (scan.values != values).any()):
        raise UnusableImage("a mask of colours or channels, not of one number for each pixel")
    if values.min() < -MAX_ROUNDING or values.max() > MAX_MASK_VALUE:
        raise UnusableImage(f"a mask with values outside 0 to {MAX_MASK_VALUE}")
    if values.dtype.kind == "f":
        exact, values = values, np.rint(values)
        if abs(exact - values).max() > MAX_ROUNDING:
            raise UnusableImage("a mask with fractions, as interpolation leaves them")
    return values.astype(np.uint16)


def classes_of(mask: Values, data: SegmentationData) -> Values:
    """0 for the background, and then the structures in the task's order."""
    table = np.full(MAX_MASK_VALUE + 1, -1, np.int16)
    for number, values in enumerate([[0, *data.background], *data.structure_values.values()]):
        table[values] = number
    classes = table[mask]
    if classes.min() < 0:
        value = mask[classes < 0].min()
        raise UnusableImage(f"a mask with the value {value}, which the task does not list")
    return classes.astype(np.uint8)
