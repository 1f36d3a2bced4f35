"""Pictures spread evenly over a clip."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:  # models use `spread` and need no decoder
    from restht_deploy.video.frames import Frame
    from restht_deploy.video.pictures import Picture

T = TypeVar("T")

_FIRST_SPACING = 0.25  # seconds
_CANDIDATES_PER_PICK = 8


def spread(items: Sequence[T], count: int) -> list[T]:
    """The middle item of each of `count` equal parts. Items repeat if there are too few."""
    return [items[(2 * part + 1) * len(items) // (2 * count)] for part in range(count)]


def sample_pictures(frames: Iterable[Frame], count: int, size: int) -> list[Picture]:
    """Up to `count` pictures that are not blank, in bounded memory and with no length known."""
    spacing = _FIRST_SPACING
    slots: dict[int, Picture] = {}  # the first picture of every `spacing` seconds
    for frame in frames:
        slot = int((frame.time + 1e-3) / spacing)  # containers round times to milliseconds
        if slot in slots or frame.blank:
            continue
        slots[slot] = frame.picture(size)
        while len(slots) > _CANDIDATES_PER_PICK * count:
            spacing *= 2
            slots = {slot // 2: slots[slot] for slot in sorted(slots, reverse=True)}
    pictures = [slots[slot] for slot in sorted(slots)]
    return spread(pictures, min(count, len(pictures)))
