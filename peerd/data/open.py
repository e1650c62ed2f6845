"""The one way from a path to examples, for the worker, the commands and the library alike."""

from pathlib import Path

from peerd.data.examples import Examples, Site
from peerd.data.files import reading
from peerd.data.images.examples import ImageExamples
from peerd.data.images.read import TEST_SET, find_layout, read_images
from peerd.data.segmentation.examples import SegmentationExamples
from peerd.data.segmentation.listing import cases_to_score
from peerd.data.tables.examples import TableExamples
from peerd.data.tables.read import read_table
from peerd.errors import ConfigError
from peerd.task.data import ImageData, TableData
from peerd.task.schema import Task
from peerd.task.segmentation import SegmentationData


def open_examples(task: Task, path: Path | str, site: Site, *, labelled: bool = True) -> Examples:
    """Read and check all of the data. Unless `labelled`, labels are ignored and no row is lost."""
    data, path = task.data, Path(path)
    if data is None:
        raise ConfigError(
            "The task's model is external, so peerd reads no data; load it in your own script."
        )
    if isinstance(data, TableData):
        table = read_table(data, path, site.columns, site.dialect, labelled=labelled)
        if data.text is None:
            return TableExamples(data, table)
        from peerd.data.tables.texts import TextColumnExamples

        return TextColumnExamples(task, table, site)
    if isinstance(data, ImageData):
        images = read_images(
            data, path, site.columns, site.cache, labelled=labelled, dialect=site.dialect
        )
        return ImageExamples(data, images)
    if isinstance(data, SegmentationData):
        return SegmentationExamples(data, path, site, labelled=labelled)
    from peerd.data.text.windows import open_windows  # only text needs the tokenizers

    return open_windows(task, path, site)


def part_to_score(task: Task, path: Path) -> Path:
    """`path`, or the test set in it if it is a folder such as MNIST's."""
    if isinstance(task.data, SegmentationData):
        with reading(path):
            return cases_to_score(path)
    if not isinstance(task.data, ImageData):
        return path
    with reading(path):
        layout, found = find_layout(path, TEST_SET)
    return found if layout in ("idx", "npz") and TEST_SET.search(found.name) else path
