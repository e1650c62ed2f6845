"""Turn decoded images into a model's inputs: float32 from 0 (black) to 1 (white)."""

import numpy as np
import torch

from peerd.data.examples import Batch, Indices, Summary
from peerd.data.images.augment import augmented
from peerd.data.images.store import ImageSet
from peerd.data.labelled import LabelledExamples
from peerd.data.labels import count_classes
from peerd.task.data import ImageData


class ImageExamples(LabelledExamples):
    def __init__(self, data: ImageData, images: ImageSet) -> None:
        super().__init__(data, images.labels)
        self._data, self._images = data, images

    def __len__(self) -> int:
        return self._images.pixels.count

    def name(self, index: int) -> str:
        return self._images.names[index] if self._images.names else super().name(index)

    def batch(self, indices: Indices, augment: np.random.Generator | None = None) -> Batch:
        pixels = self._images.pixels.gather(indices)
        if augment is not None:
            pixels = augmented(pixels, self._data.augment, augment)
        inputs = np.divide(pixels, np.float32(255), dtype=np.float32, order="C")
        return Batch(torch.from_numpy(inputs), self.batch_labels(indices))

    def summary(self) -> Summary:
        return Summary(
            samples=len(self),
            fingerprint=self._images.fingerprint(),
            skipped=self._images.skipped,
            class_counts=count_classes(self._data.class_names, self.labels),
        )
