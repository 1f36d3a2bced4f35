"""Parts of a frame: boxes, and the picture inside one."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from restht_deploy.video.frames import Frame
from restht_deploy.video.pictures import Picture

_REACH = 0.04  # of the frame: boxes this near each other touch
_MARGIN = 1.4  # a zoom's side, in longest sides of what it shows
_LARGEST_ZOOM = 3.0  # more would show blur, and too little of the place to name it
_LARGEST_SHARE = 0.7  # of the frame; a zoom that would hold more gains nothing


class Box(NamedTuple):
    """In shares of the frame as it is shown."""

    left: float
    top: float
    right: float
    bottom: float

    @property
    def area(self) -> float:
        return max(self.right - self.left, 0) * max(self.bottom - self.top, 0)

    def share_inside(self, other: Box) -> float:
        common = Box(
            *map(max, self[:2], other[:2], strict=True),
            *map(min, self[2:], other[2:], strict=True),
        )
        return common.area / max(self.area, 1e-9)

    def touches(self, other: Box) -> bool:
        return (
            self.left - _REACH < other.right
            and other.left - _REACH < self.right
            and self.top - _REACH < other.bottom
            and other.top - _REACH < self.bottom
        )

    def placed_in(self, zoom: Box) -> Box:
        """From shares of a zoom to shares of its frame."""
        width, height = zoom.right - zoom.left, zoom.bottom - zoom.top
        return Box(
            zoom.left + self.left * width,
            zoom.top + self.top * height,
            zoom.left + self.right * width,
            zoom.top + self.bottom * height,
        )


WHOLE = Box(0, 0, 1, 1)


def around(boxes: Iterable[Box]) -> Box:
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return Box(min(lefts), min(tops), max(rights), max(bottoms))


def zoom_on(box: Box, aspect: float) -> Box:
    """A part of the frame that holds `box` and some room, and is square where that fits."""
    longest = max((box.right - box.left) * aspect, box.bottom - box.top)  # in frame heights
    side = max(_MARGIN * longest, min(aspect, 1) / _LARGEST_ZOOM)
    width, height = min(side / aspect, 1), min(side, 1)
    if width * height > _LARGEST_SHARE:
        return WHOLE
    left = min(max((box.left + box.right - width) / 2, 0), 1 - width)
    top = min(max((box.top + box.bottom - height) / 2, 0), 1 - height)
    return Box(left, top, left + width, top + height)


def zoomed_picture(frame: Frame, zoom: Box, shape: Sequence[int]) -> Picture:
    """What is inside `zoom`, with the shape (height, width, 3)."""
    if zoom == WHOLE:
        return frame.picture(shape)
    height, width, _ = shape
    size = round(width / (zoom.right - zoom.left)), round(height / (zoom.bottom - zoom.top))
    stored_width, stored_height = size[::-1] if frame.source.rotation % 180 else size
    enlarged = frame.picture((stored_height, stored_width, 3))
    left = min(round(zoom.left * size[0]), size[0] - width)
    top = min(round(zoom.top * size[1]), size[1] - height)
    return np.ascontiguousarray(enlarged[top : top + height, left : left + width])
