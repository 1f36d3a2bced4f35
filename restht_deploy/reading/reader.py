"""Reading the text of a frame, at most once."""

import threading
from collections import deque
from collections.abc import Iterator
from enum import Enum, auto
from functools import cached_property

from restht_deploy.inference.features import Features
from restht_deploy.inference.runtime import Runtime
from restht_deploy.reading.layout import heading_height, in_reading_order, is_cut_off, main_text
from restht_deploy.reading.lines import Box, Line, letters
from restht_deploy.reading.ocr import Ocr
from restht_deploy.reading.readings import Reading
from restht_deploy.reading.sketches import Sketch, is_same, sketch_of, upright
from restht_deploy.results import Caption
from restht_deploy.video.frames import Frame
from restht_deploy.video.pictures import Picture

_LARGEST_SIDE_PX = 3840
_REMEMBERED_READINGS = 8
_SMALLEST_LINE_PX = 12  # the height of its box, in the frame's own pixels
_SMALLEST_QUOTED_PX = 24  # below this, the recogniser is often sure of a wrong letter
_MOST_TEXT = 600  # the lengths of a frame's lines, in line heights: about 1,500 characters
_SURE = 0.95  # the least confidence of a quoted line, in the better of its two spellings
_SECOND_STRETCH = 1.4
_MOST_QUOTED_LETTERS = 84  # no cue has room for more, so further lines need no check
_PERHAPS_TEXT = 0.01  # the probability of that medium, above which a picture may bear a title
_TITLE_HEIGHT = 0.06  # of the longer side; smaller text on a picture is a subtitle or a sign
_PROGRAM_WORDS = frozenset({"code", "editor", "terminal"})


class Ground(Enum):
    """What text is written on, which decides how much it must stand out to be quoted."""

    CARD = auto()  # or a slide: any text will do
    SCREEN = auto()  # a heading
    PICTURE = auto()  # a large title


class ScreenReader:
    """Loads its graphs when it first reads. Any number of threads may share one."""

    def __init__(self, runtime: Runtime, threads: int = 0) -> None:
        knows_text = "text" in runtime.bundle.manifest.labels.get("medium", ())
        self.is_on = knows_text and runtime.behaviour.styles[runtime.style].quotes_text
        self._runtime, self._threads = runtime, threads
        self._recent: deque[tuple[Ground, Reading]] = deque(maxlen=_REMEMBERED_READINGS)
        self._lock = threading.Lock()

    @cached_property
    def _ocr(self) -> Ocr:
        return Ocr(self._threads)

    def ground_of(self, features: Features) -> Ground | None:
        """None for a shot that is not worth reading."""
        if not self.is_on:
            return None
        media = self._runtime.labels(features)["medium"]  # far cheaper than a sentence
        medium = max(media, key=media.__getitem__)
        if medium == "text":
            return Ground.CARD
        if medium != "screen":
            return Ground.PICTURE if media["text"] > _PERHAPS_TEXT else None
        # The model takes many slides for screens. A terminal or an editor has no main text.
        caption = next(self._runtime.captions(features), None)
        words = set(caption.text.lower().split()) if caption else set()
        if words & _PROGRAM_WORDS:
            return None
        return Ground.CARD if "slide" in words else Ground.SCREEN

    def captions(
        self, frame: Frame, caption: Caption | None, ground: Ground = Ground.CARD
    ) -> list[Caption]:
        """Quotes of the frame's main text, best first, and then the model's `caption`, if any."""
        return self.read(frame, ground, self.sketch(frame)).captions(caption)

    def sketch(self, frame: Frame) -> Sketch:
        with self._lock:  # frames share their source's scaler
            return sketch_of(frame)

    def read(self, frame: Frame, ground: Ground, sketch: Sketch) -> Reading:
        """`sketch` is the frame's."""
        with self._lock:
            alike = (r for kind, r in self._recent if kind is ground and is_same(r.sketch, sketch))
            reading = next(alike, None)
            if reading is None:
                side = min(max(frame.source.width, frame.source.height), _LARGEST_SIDE_PX)
                reading = self._read(upright(frame, side, "BILINEAR"), ground, sketch)
                self._recent.appendleft((ground, reading))
            return reading

    def _read(self, picture: Picture, ground: Ground, sketch: Sketch) -> Reading:
        side = max(picture.shape[:2])
        whole = Box(0, 0, picture.shape[1] / side, picture.shape[0] / side)
        found = self._ocr.find(picture)
        least_heights = {Ground.SCREEN: heading_height(found), Ground.PICTURE: _TITLE_HEIGHT}
        least_height = least_heights.get(ground, 0.0)
        lines: list[Line] = []
        for box in _worth_spelling(found, side):
            if box.height < least_height and not main_text(lines, whole):
                break
            lines.append(self._remembered(box, sketch) or self._ocr.spell(picture, box))
        main = main_text(lines, whole)
        if all(line.box.height < least_height for line in main):
            main = []
        certain: list[Line] = []
        for line in main:
            if len(letters(certain)) > _MOST_QUOTED_LETTERS:
                break
            checked = None if is_cut_off(line.box, whole) else self._checked(line, picture)
            if checked is None:
                certain = []
                break
            certain.append(checked)
            lines[lines.index(line)] = checked
        legible = [line for line in lines if line.is_legible and not is_cut_off(line.box, whole)]
        return Reading(sketch, tuple(in_reading_order(legible)), tuple(certain))

    def _remembered(self, box: Box, sketch: Sketch) -> Line | None:
        """When a bullet appears, the lines that were there are not spelled again."""
        last = self._recent[0][1] if self._recent else Reading(sketch)
        for line in last.lines:
            offset = max(abs(ours - theirs) for ours, theirs in zip(box, line.box, strict=True))
            if offset < box.height / 4 and is_same(last.sketch, sketch, box):
                return line
        return None

    def _checked(self, line: Line, picture: Picture) -> Line | None:
        """A guess at a blurred or foreign letter seldom survives a change of shape."""
        if line.box.height * max(picture.shape[:2]) < _SMALLEST_QUOTED_PX:
            return None
        again = self._ocr.spell(picture, line.box.grown(line.box.height / 10, 0), _SECOND_STRETCH)
        # Spaces are missed far more often than they are invented.
        text = max(line, again, key=lambda one: (one.text.count(" "), one.confidence)).text
        best = line._replace(text=text, confidence=max(line.confidence, again.confidence))
        agree = letters([line]) == letters([again])
        return best if agree and best.is_legible and best.confidence >= _SURE else None


def _worth_spelling(boxes: list[Box], side_px: int) -> Iterator[Box]:
    """The tallest first, since a page of small print could take many seconds."""
    spent = 0.0
    for box in sorted(boxes, key=lambda box: -box.height):
        spent += max(box.width / box.height, 1)
        if spent > _MOST_TEXT or box.height * side_px < _SMALLEST_LINE_PX:
            return
        yield box
