"""The detector's map -> a box around each line of text."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from restht_deploy.reading.lines import Box

_INK_CHANCE = 0.3
_LINE_CHANCE = 0.5  # the mean over a core's box, which slanted and curved text does not reach
_THINNEST_CORE_PX = 2
_UNCLIP_RATIO = 1.6  # the detector marks a line's core; this is PP-OCR's way back to its outline
_WORD_GAP = 0.6  # in line heights
_SAME_LINE_HEIGHTS = 1.5  # the ratio of two words' heights


def line_boxes(chances: NDArray[Any], width: float, height: float) -> list[Box]:
    """`chances` covers a picture of this width and height, in a Box's units."""
    across, down = width / chances.shape[1], height / chances.shape[0]
    boxes = []
    for core in _connected(chances > _INK_CHANCE):
        is_thick = min(core.width, core.height) >= _THINNEST_CORE_PX
        if is_thick and chances[core.slices(1)].mean() >= _LINE_CHANCE:
            margin = _UNCLIP_RATIO * core.width * core.height / (2 * (core.width + core.height))
            left, top, right, bottom = core.grown(margin, margin)
            boxes.append(Box(left * across, top * down, right * across, bottom * down))
    return joined_words(boxes)


def _connected(mask: NDArray[np.bool_]) -> Iterator[Box]:
    """The box of each patch of true pixels, in pixels."""
    growing: list[tuple[Box, list[tuple[int, int]]]] = []  # each with its runs in the last row
    for y, edges in enumerate(np.diff(np.pad(mask, ((0, 1), (1, 1))))):
        columns = np.flatnonzero(edges).tolist()
        # A patch is its box, its runs in the row above, and its runs in this row.
        patches: list[tuple[Box, list[tuple[int, int]], list[tuple[int, int]]]]
        patches = [(box, runs, []) for box, runs in growing]
        for start, end in zip(columns[::2], columns[1::2], strict=True):
            box, here = Box(start, y, end, y + 1), [(start, end)]
            above: list[tuple[int, int]] = []
            apart = []
            for patch in patches:
                if any(left < end and start < right for left, right in patch[1]):
                    box, above, here = box.union(patch[0]), above + patch[1], here + patch[2]
                else:
                    apart.append(patch)
            patches = [*apart, (box, above, here)]
        yield from (box for box, _, here in patches if not here)
        growing = [(box, here) for box, _, here in patches if here]


def joined_words(boxes: list[Box]) -> list[Box]:
    """Large or widely spaced words are found one by one."""
    lines: list[Box] = []
    for box in sorted(boxes):
        for index, line in enumerate(lines):
            low, high = sorted((line.height, box.height))
            is_near = line.shares_row(box) and line.gap_across(box) < _WORD_GAP * low
            if is_near and high < _SAME_LINE_HEIGHTS * low:
                lines[index] = line.union(box)
                break
        else:
            lines.append(box)
    return lines
