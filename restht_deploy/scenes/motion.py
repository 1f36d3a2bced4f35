"""A cheap model of a still background, and the parts of a frame that differ from it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from restht_deploy.video.frames import Frame
from restht_deploy.video.zoom import Box

# The view is compared at 144 x 144, in cells of 4 x 4. A person a tenth of the frame high covers
# about four cells.
_CELLS, _CELL_SIDE = 36, 4
_SIDE = _CELLS * _CELL_SIDE
_MOVED_BRIGHTNESS = 14  # of 255
_MOVED_PIXELS = 4  # of a cell's 16
_FEWEST_CELLS = 3  # fewer are noise or rain
_MEMORY_S = 0.3  # what has stood still for a few times this long is background
_CAMERA_SHARE = 0.5  # of the cells with an edge; if more change at once, the camera has moved
_EDGE_BRIGHTNESS = 24  # between the lightest and the darkest pixel of a cell
_SAME_EDGE_CORRELATION = 0.9


class Blob(NamedTuple):
    box: Box
    cells: int


class Motion(NamedTuple):
    blobs: list[Blob]  # the largest first
    camera_moved: bool = False


class Background:
    """A running mean of the view, which follows changes of exposure."""

    def __init__(self) -> None:
        self._mean: NDArray[np.float32] | None = None
        self._time = 0.0

    def compare(self, frame: Frame) -> Motion:
        """What has moved lately. The frame then joins the background."""
        view, mean = _shrunk(frame), self._mean
        elapsed_s, self._time = frame.time - self._time, frame.time
        if mean is None:
            self._mean = view
            return Motion([])
        gain = np.median((view[:, ::8, ::8] + 8) / (mean[:, ::8, ::8] + 8), (1, 2), keepdims=True)
        mean = (mean + 8) * gain - 8
        change = view - mean
        self._mean = view - change * np.float32(math.exp(-max(elapsed_s, 0) / _MEMORY_S))
        moved = _by_cell(np.abs(change).max(0) > _MOVED_BRIGHTNESS).sum(0) >= _MOVED_PIXELS
        if not moved.any():
            return Motion([])
        before = _by_cell(mean[1])
        edges = np.ptp(before, axis=0) > _EDGE_BRIGHTNESS
        # One gain does not fit the highlights, but a change of exposure leaves an edge in place.
        doubted = moved & edges
        correlations = _correlations(_by_cell(view[1])[:, doubted], before[:, doubted])
        moved[doubted] = correlations < _SAME_EDGE_CORRELATION
        if _is_everywhere(moved, edges):
            self._mean = view
            return Motion([], camera_moved=True)
        blobs = (blob for blob in _blobs(moved) if blob.cells >= _FEWEST_CELLS)
        return Motion(sorted(blobs, key=lambda blob: -blob.cells))


def _shrunk(frame: Frame) -> NDArray[np.float32]:
    """[3, side, side]. Averaging 2 x 2 point samples costs the same for every frame size."""
    points = frame.scaler(frame.source, 2 * _SIDE, 2 * _SIDE, "POINT")
    rows = points[0::2].astype(np.uint16) + points[1::2]
    sums = (rows[:, 0::2] + rows[:, 1::2]).transpose(2, 0, 1)
    return np.ascontiguousarray(sums, np.float32) / np.float32(4)


def _by_cell(pixels: NDArray) -> NDArray:
    """[side, side] -> [pixels of a cell, cells, cells]"""
    cells = pixels.reshape(_CELLS, _CELL_SIDE, _CELLS, _CELL_SIDE).transpose(1, 3, 0, 2)
    return cells.reshape(-1, _CELLS, _CELLS)


def _correlations(first: NDArray[np.float32], second: NDArray[np.float32]) -> NDArray[np.float32]:
    """[pixels, cells] -> [cells]: 1 where two views differ only in brightness and contrast."""
    a, b = first - first.mean(0), second - second.mean(0)
    return (a * b).sum(0) / np.sqrt((a * a).sum(0) * (b * b).sum(0) + 1)


def _is_everywhere(moved: NDArray[np.bool_], edges: NDArray[np.bool_]) -> bool:
    """Whether the edges move in nearly all ninths of the view, as one mover's would not."""
    ninths = (3, _CELLS // 3, 3, _CELLS // 3)
    stirred, total = (cells.reshape(ninths).sum((1, 3)) for cells in (moved & edges, edges))
    textured = total >= _FEWEST_CELLS
    return bool(np.count_nonzero(textured & (stirred > _CAMERA_SHARE * total)) >= 6)


def _blobs(moved: NDArray[np.bool_]) -> Iterator[Blob]:
    """Groups of cells with gaps of at most one cell, such as a plain coat leaves."""
    unvisited = {(row, column) for row, column in np.argwhere(moved).tolist()}
    steps = [(down, across) for down in range(-2, 3) for across in range(-2, 3)]
    while unvisited:
        group = [unvisited.pop()]
        for row, column in group:  # it grows as it is read
            near = unvisited.intersection([(row + down, column + across) for down, across in steps])
            unvisited -= near
            group += near
        rows, columns = zip(*group, strict=True)
        sides = min(columns), min(rows), max(columns) + 1, max(rows) + 1
        yield Blob(Box(*(side / _CELLS for side in sides)), len(group))
