"""Following the text of one shot: reading it once it has settled, and again when it changes."""

from typing import NamedTuple

import numpy as np

from restht_deploy.reading.lines import letters
from restht_deploy.reading.reader import Ground, ScreenReader
from restht_deploy.reading.readings import Reading
from restht_deploy.reading.sketches import Sketch, changed_share
from restht_deploy.video.frames import Frame
from restht_deploy.video.thumbnails import Thumbnail

_LOOK_S = 0.19  # between looks; just under a whole number of frames at the usual rates
_IDLE_LOOK_S = 1.0  # while even the thumbnail stays the same
_IDLE_LEVELS = 3
_HELD_FRAME_S = 0.5  # a slide show may give each slide only one frame
_STILL_SHARE = 1e-4  # of the picture: less than one letter
_ADDED_SHARE = 2e-3  # more than a pointer that has moved, and about a short bullet
_LONGEST_TRANSITION_S = 1.0
_ADDITIONS_S = 2.0  # between readings of a card that only gains lines
_RESTLESS_WAITS_S = (0.38, 6.0)  # between readings of a picture that will not settle; it doubles
_QUOTED_WAIT_S = 1.0


class Card(NamedTuple):
    """A title card, a slide or a screenful of credits."""

    start: float  # when it appeared, which is a little before it is first returned
    reading: Reading


class _Look(NamedTuple):
    time: float
    thumbnail: Thumbnail
    sketch: Sketch


class TextWatch:
    """Takes the frames of one shot, in order.

    Text counts once two looks agree on it, so nothing is quoted while it fades or is typed out.
    """

    def __init__(self, reader: ScreenReader, ground: Ground = Ground.CARD) -> None:
        self._reader, self.ground = reader, ground
        self._card: Card | None = None
        self._last: _Look | None = None
        self._was_moving = False  # at the last look, so the next one may find it settled
        self._unconfirmed: Reading | None = None  # of a picture that was moving
        self._changed_at: float | None = None  # when the card's text was first missed
        self._read_at, self._wait_s = 0.0, _RESTLESS_WAITS_S[0]

    @property
    def is_settling(self) -> bool:
        """Whether the text has changed, and what it became is not yet known."""
        return self._changed_at is not None

    def take(self, frame: Frame) -> Card | None:
        """The card on screen. A new `start` deserves a new cue; a new `reading` only adds lines."""
        if self._is_due(frame):
            sketch = self._reader.sketch(frame)
            last, self._last = self._last, _Look(frame.time, frame.thumbnail, sketch)
            if last is None:
                self._changed_at = self._read_at = frame.time
            if frame.duration >= _HELD_FRAME_S:
                self._look(frame, sketch, is_still=True)
            elif last:
                self._was_moving = changed_share(last.sketch, sketch) >= _STILL_SHARE
                self._look(frame, sketch, is_still=not self._was_moving)
        return self._card

    def _is_due(self, frame: Frame) -> bool:
        if self._last is None:
            return True
        waited_s = frame.time - self._last.time
        return waited_s >= _LOOK_S and (
            self._changed_at is not None
            or self._was_moving
            or frame.duration >= _HELD_FRAME_S
            or waited_s >= _IDLE_LOOK_S
            or float(np.abs(frame.thumbnail - self._last.thumbnail).max()) > _IDLE_LEVELS
        )

    def _look(self, frame: Frame, sketch: Sketch, is_still: bool) -> None:
        waited_s = frame.time - self._read_at
        if self._card and self._changed_at is None:
            shown = self._card.reading
            if shown.holds_in(sketch):
                if shown.main:  # only something beside the text moves, such as a speaker
                    self._wait_s = _RESTLESS_WAITS_S[0]
                due_s = (
                    _RESTLESS_WAITS_S[0]
                    if self.ground is Ground.CARD and not shown.main
                    else _ADDITIONS_S
                )
                is_early = waited_s < (due_s if is_still else _RESTLESS_WAITS_S[1])
                if is_early or changed_share(shown.sketch, sketch) < _ADDED_SHARE:
                    return
            elif shown.rolls_in(sketch):
                return
            self._changed_at = frame.time
        moving = self._unconfirmed
        if is_still:
            self._accept(self._read(frame, sketch))
        elif moving and moving.main and (moving.holds_in(sketch) or moving.rolls_in(sketch)):
            self._accept(moving)
        elif waited_s >= self._wait_s and frame.time != self._changed_at:  # a cut settles at once
            self._read_moving(frame, sketch)

    def _read(self, frame: Frame, sketch: Sketch) -> Reading:
        reading = self._reader.read(frame, self.ground, sketch)
        assert self._changed_at is not None
        is_known = self._unconfirmed and letters(self._unconfirmed.main) == letters(reading.main)
        if not is_known and frame.time - self._changed_at > _LONGEST_TRANSITION_S:
            self._changed_at = frame.time  # something else was on screen in between
        self._read_at = frame.time
        return reading

    def _read_moving(self, frame: Frame, sketch: Sketch) -> None:
        reading = self._read(frame, sketch)
        # A quote must not outlast its text for long.
        self._wait_s = min(
            2 * self._wait_s, _QUOTED_WAIT_S if reading.main else _RESTLESS_WAITS_S[1]
        )
        known = (self._unconfirmed, self._card and self._card.reading)
        if reading.main and any(k and letters(k.main) == letters(reading.main) for k in known):
            self._accept(reading)
            return
        self._unconfirmed = reading
        if self._card and self._card.reading.main and reading.replaces(self._card.reading):
            assert self._changed_at is not None
            self._card = Card(self._changed_at, Reading(sketch))  # the old quote is no longer true

    def _accept(self, reading: Reading) -> None:
        assert self._changed_at is not None
        if self._card is None or reading.replaces(self._card.reading):
            self._card, self._wait_s = Card(self._changed_at, reading), _RESTLESS_WAITS_S[0]
        else:
            self._card = Card(self._card.start, reading)
        self._unconfirmed = self._changed_at = None
