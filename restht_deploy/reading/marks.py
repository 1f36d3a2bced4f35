"""Checking a line's spelling against the separate marks of ink in its picture."""

from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from restht_deploy.reading.lines import Box
from restht_deploy.video.pictures import Picture

Placed = list[tuple[str, float]]  # each character, and the column at which it was recognised

_INK_SHARE = 0.3  # of the line's contrast
_ROWS_FOR_A_RIM = 8  # a line has one row of rim, above and below, for this many of its own
_GROUND_LEVELS, _PLAIN_SHARE = 24, 0.6
_END_OF_LATIN = "\u0250"  # a letter of another script may be made of several marks
# Widths are in line heights.
_NARROWEST_VOWEL = 0.2
_CLEAR_GAP, _FURTHEST_WIDENING = 0.2, 4
# The least width of a space, and its least ratio to the usual gap between letters.
_SPACE, _SUSPECTED_SPACE = (0.35, 1.5), (0.14, 1.25)


def with_whole_words(box: Box, picture: Picture) -> Box:
    """The detector may stop inside a word, so each end moves out to the first clear gap."""
    side_px = max(picture.shape[:2])
    wide = box.grown(_FURTHEST_WIDENING * box.height, 0)
    (rows, own), columns = box.slices(side_px), wide.slices(side_px)[1]
    band, gap_px = picture[rows], round(_CLEAR_GAP * box.height * side_px)
    if gap_px < 2 or len(band) < _ROWS_FOR_A_RIM or band[:, own].shape[1] < 4 * gap_px:
        return box
    ground = np.median(_rims(band[:, own]))
    ink = _ink(band[:, columns], ground)
    left, right = own.start - columns.start, min(own.stop - columns.start, len(ink))
    is_inked = ink > _INK_SHARE * ink[left:right].max()
    gaps = np.flatnonzero(~sliding_window_view(is_inked, gap_px).any(1))  # where each starts
    before = max(gaps[gaps <= left], default=left)
    after = min(gaps[gaps + gap_px >= right] + gap_px, default=right)
    if not _is_plain(_rims(band[:, columns][:, before:after]), ground):
        return box  # ink cannot be told from a photograph behind it
    more_left, more_right = (left - before) / side_px, (after - right) / side_px
    return box._replace(left=box.left - more_left, right=box.right + more_right)


def _rims(strip: Picture) -> NDArray[np.float64]:
    """They show the ground. Between them, bold type has more ink than ground."""
    rim = len(strip) // _ROWS_FOR_A_RIM
    return np.concatenate([strip[:rim], strip[-rim:]]).mean(2)


def _is_plain(rims: NDArray[np.float64], ground: np.floating) -> bool:
    return bool((np.abs(rims - ground) < _GROUND_LEVELS).mean() > _PLAIN_SHARE)


def _ink(strip: Picture, ground: np.floating) -> NDArray[np.float64]:
    """For each column. The rims are left out, since they may hold parts of other lines."""
    rim = len(strip) // _ROWS_FOR_A_RIM
    return np.abs(strip[rim:-rim].mean(2) - ground).max(0)


class Marks:
    def __init__(self, strip: Picture, stretch: float) -> None:
        around = _rims(strip)
        ground = np.median(around)
        ink = _ink(strip, ground)
        edges = np.flatnonzero(np.diff(np.pad(ink > _INK_SHARE * ink.max(), 1)))
        self._starts, self._ends = edges[::2], edges[1::2]
        self._height_px = stretch * len(strip)
        self.are_on_plain_ground = _is_plain(around, ground)

    def has_unread_letter(self, placed: Placed) -> bool:
        """The recogniser confidently leaves out letters that it lacks, such as Vietnamese ones."""
        placed = [(c, column) for c, column in placed if c != "·"]  # its guess at a dot below
        is_wide = self._ends - self._starts > _NARROWEST_VOWEL * self._height_px
        return len(self._starts) > sum(c != " " for c, _ in placed) and any(
            (is_wide & (left < self._starts) & (self._ends < right)).any()
            for (first, left), (second, right) in pairwise(placed)
            if _are_latin(first, second)
        )

    def spaced(self, placed: Placed, suspected: NDArray[np.float64]) -> str:
        """The recogniser joins words that are kerned together, or whose letters stand far apart.

        `suspected` are the columns where it gave a space some chance. A narrow gap will do there.
        """
        gaps = self._starts[1:] - self._ends[:-1]
        middles = self._ends[:-1] + gaps / 2
        scale = np.array([self._height_px, np.median(gaps) if len(gaps) else 0])
        text = "".join(c for c, _ in placed[:1])
        for (first, left), (second, right) in pairwise(placed):
            are_letters = _are_latin(first, second)
            is_suspected = are_letters and ((left < suspected) & (suspected < right)).any()
            least = _SUSPECTED_SPACE if is_suspected else _SPACE
            gap = gaps[(left < middles) & (middles < right)].max(initial=0)
            ends_number = first.isdigit() and _are_latin(second, second)
            is_parted = (are_letters or ends_number) and gap > max(scale * least)
            text += f" {second}" if is_parted else second
        return " ".join(text.split())


def _are_latin(first: str, second: str) -> bool:
    return (first + second).isalpha() and max(first, second) < _END_OF_LATIN
