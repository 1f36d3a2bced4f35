"""PP-OCRv6: one graph finds lines of text, and another spells each of them.

The graphs come from the `rapidocr` wheel. Its code is never imported: that needs libGL, which
servers lack, logs to the terminal, and may download models.
"""

import re
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from restht_deploy.engines.standalone import StandaloneGraph
from restht_deploy.errors import ModelError
from restht_deploy.reading.boxes import joined_words, line_boxes
from restht_deploy.reading.lines import Box, Line
from restht_deploy.reading.marks import Marks, with_whole_words
from restht_deploy.video.pictures import Picture

_REQUIREMENT = "rapidocr>=3.9,<3.10"
_DETECTOR_SIDES_PX, _DETECTOR_STRIDE_PX = (640, 320), 32
_LINE_HEIGHT_PX = 48  # fixed by the recogniser
_LINE_WIDTHS_PX = (32, 1600)
_SUSPECTED_SPACE_CHANCE = 0.04
_WAVERING_CHANCE = 0.15


def graph_file(kind: str) -> Path:
    """`kind` is "det" or "rec"."""
    name = f"rapidocr/models/PP-OCRv6_{kind}_small.onnx"
    for distribution in metadata.distributions(name="rapidocr"):
        if (file := Path(str(distribution.locate_file(name)))).is_file():
            return file
    raise ModelError(f"the model that reads text is missing: pip install '{_REQUIREMENT}'")


def _resized(picture: Picture, width: int, height: int) -> Picture:
    from PIL import Image

    resized = Image.fromarray(picture).resize(
        (width, height), Image.Resampling.BILINEAR, reducing_gap=1.5
    )
    return np.asarray(resized)


def _batch(picture: Picture) -> NDArray[Any]:
    """[1, BGR, height, width], from -1 to 1."""
    return picture.transpose(2, 0, 1)[None, ::-1] / np.float32(127.5) - 1


class Ocr:
    def __init__(self, threads: int) -> None:
        self._detector = StandaloneGraph(graph_file("det"), threads)
        self._recogniser = StandaloneGraph(graph_file("rec"), threads)
        # The first class is CTC's blank.
        self._characters = ["", *self._recogniser.metadata["character"].split("\n"), " "]

    def find(self, picture: Picture) -> list[Box]:
        """The detector overlooks very large or heavy type, so it sees a smaller copy too."""
        fine, coarse = (self._found(picture, side) for side in _DETECTOR_SIDES_PX)
        boxes = fine + [box for box in coarse if not any(map(box.overlaps, fine))]
        return joined_words([with_whole_words(box, picture) for box in boxes])

    def _found(self, picture: Picture, side_px: int) -> list[Box]:
        height, width = (side / max(picture.shape[:2]) for side in picture.shape[:2])
        columns, rows = (
            _DETECTOR_STRIDE_PX * max(1, round(side * side_px / _DETECTOR_STRIDE_PX))
            for side in (width, height)
        )
        chances = self._detector(_batch(_resized(picture, columns, rows)))[0, 0]
        return line_boxes(chances, width, height)

    def spell(self, picture: Picture, box: Box, stretch: float = 1.0) -> Line:
        crop = picture[box.slices(max(picture.shape[:2]))]
        if not crop.size:
            return Line(box, "", 0.0, 0.0)
        width = np.clip(stretch * _LINE_HEIGHT_PX * crop.shape[1] / len(crop), *_LINE_WIDTHS_PX)
        strip = _resized(crop, round(width), _LINE_HEIGHT_PX)
        steps = self._recogniser(_batch(strip))[0]  # [steps, classes]
        steps = self._with_zeros_settled(steps)
        classes = steps.argmax(1)
        # A character is a run of steps with one class, and is as likely as the best of them.
        starts = np.flatnonzero(np.diff(classes, prepend=-1))
        chances = np.maximum.reduceat(steps[np.arange(len(steps)), classes], starts)
        characters = [self._characters[index] for index in classes[starts]]
        letters = [float(p) for p, c in zip(chances, characters, strict=True) if c.isalnum()]
        dark, light = np.percentile(strip[::2, ::2], (2, 98), axis=(0, 1))
        columns = (np.arange(len(steps)) + 0.5) * strip.shape[1] / len(steps)
        placed = [(c, x) for c, x in zip(characters, columns[starts], strict=True) if c]
        marks = Marks(strip, stretch)
        confidence = 0.0 if marks.has_unread_letter(placed) else min(letters, default=0.0)
        contrast = float((light - dark).max())
        text = marks.spaced(placed, columns[steps[:, -1] > _SUSPECTED_SPACE_CHANCE])
        return Line(box, text, confidence, contrast, marks.are_on_plain_ground)

    def _with_zeros_settled(self, steps: NDArray[Any]) -> NDArray[Any]:
        """Many typefaces draw O and 0 alike. Where the recogniser wavers, the neighbours decide."""
        letter, digit = pair = [self._characters.index(c) for c in "O0"]
        classes = steps.argmax(1)
        starts = np.flatnonzero(np.diff(classes, prepend=-1))
        steps = steps.copy()
        for step in np.flatnonzero(steps[:, pair].min(1) > _WAVERING_CHANCE):
            own = np.searchsorted(starts, step, "right") - 1
            before, after = (
                "".join(self._characters[index] for index in classes[side])
                for side in (starts[:own], starts[own + 1 :])
            )
            is_in_number = re.search(r"(?<!\w)\d[\d.,]*$", before)  # but not in H2O
            if is_in_number or (before[-1:].isalpha() and after[:1].isalpha()):
                right, wrong = (digit, letter) if is_in_number else (letter, digit)
                steps[step, [right, wrong]] = steps[step, pair].sum(), 0
        return steps
