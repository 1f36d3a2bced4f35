"""Lines -> their reading order, and the few that are the main text."""

import re
import statistics
from collections.abc import Sequence
from functools import reduce

from restht_deploy.reading.lines import Box, Line, letters

_BULLET = re.compile(r"[•·▪■●○◆➢►▶✓*-]|\d+[.)]\s")
_CODE = re.compile(r"[=_\\{}]")
_LINE_GAP = 0.6  # in line heights, between the lines of one block
_FIGURE_GAP = 0.3  # the same above a bare number, which is more often data than part of a title
_SAME_TYPE = 1.3  # the ratio of two lines' sizes
_SAME_TITLE = 1.6  # the same, where the two are all that the card holds
_CENTRED = 0.3  # in line heights, between the middles of two lines
_HEADING_HEIGHT = 1.35  # of the usual line's height
_CARD_LINES = 3
_LARGEST_PICTURED = 2.5  # times the usual size: text in an illustration counts as no larger
_SHORT_LETTERS = 8  # a shorter text is more often a logo or a scrap
_PARAGRAPH_CHARACTERS = 90
_SHORT_FIRST_LINE = 0.7  # of the next line's width; a paragraph's first line would be full
# In line heights. A box that reaches further past the picture's edge has probably lost ink.
_CUT_OFF_ACROSS, _CUT_OFF_DOWN = 0.04, 0.15
_FOOTER_DEPTH = 0.85  # of the height; below are footers, subtitles and status bars
_SMALLEST_SIZE = 0.015  # of the longer side; less is small print


def in_reading_order(lines: Sequence[Line]) -> list[Line]:
    """Split at the widest clear strip, across or down, again and again. So columns stay whole."""
    splits = []
    for start, end in ((1, 3), (0, 2)):  # top and bottom, then left and right
        ordered = sorted(lines, key=lambda line: line.box[start])
        reach = -1.0
        for index in range(1, len(ordered)):
            reach = max(reach, ordered[index - 1].box[end])
            splits.append((ordered[index].box[start] - reach, index, ordered))
    if not splits:
        return list(lines)
    _, index, ordered = max(splits, key=lambda split: split[0])
    return in_reading_order(ordered[:index]) + in_reading_order(ordered[index:])


def main_text(lines: Sequence[Line], picture: Box) -> list[Line]:
    """The block that stands out most, whether or not it is legible."""
    blocks = [
        block
        for block in _blocks([line for line in lines if not _is_ornament(line)])
        if _size(block) >= _SMALLEST_SIZE
        and _has_word(letters(block))
        and block[0].box.top < _FOOTER_DEPTH * picture.height
    ]
    top = min((block[0].box.top for block in blocks), default=0)
    return max(blocks, key=lambda block: _prominence(block, lines, picture, top), default=[])


def heading_height(boxes: Sequence[Box]) -> float:
    """How tall a line must be to stand out among these. On a card, any line does."""
    if len(boxes) <= _CARD_LINES:
        return 0.0
    return _HEADING_HEIGHT * statistics.median(box.height for box in boxes)


def is_cut_off(box: Box, picture: Box) -> bool:
    allowed = picture.grown(_CUT_OFF_ACROSS * box.height, _CUT_OFF_DOWN * box.height)
    return allowed.union(box) != allowed


def _has_word(text: str) -> bool:
    """A row of crosses or rings is a pattern."""
    return len(set(text)) > 1 and sum(1 if c.isascii() else 2 for c in text if c.isalpha()) >= 3


def _is_ornament(line: Line) -> bool:
    """The detector takes icons and figures for a letter or two."""
    return len(line.text) < 2 or (not line.is_legible and line.box.width < 3 * line.box.height)


def _size(block: Sequence[Line]) -> float:
    return statistics.fmean(line.size for line in block)


def _is_paragraph(block: Sequence[Line]) -> bool:
    return sum(len(line.text) for line in block) > _PARAGRAPH_CHARACTERS


def _blocks(lines: Sequence[Line]) -> list[list[Line]]:
    """Lines in one type, each just under the last."""
    blocks: list[list[Line]] = []
    ratio = _SAME_TITLE if len(lines) == 2 else _SAME_TYPE
    for line in sorted(lines, key=lambda line: line.box.top):
        if block := next((block for block in blocks if _continues(block[-1], line, ratio)), None):
            block.append(line)
        else:
            blocks.append([line])
    for block in list(blocks):
        first, *rest = block
        if (
            rest
            and _is_paragraph(block)
            and first.box.width < _SHORT_FIRST_LINE * rest[0].box.width
        ):
            blocks.append([block.pop(0)])
    return blocks


def _continues(above: Line, line: Line, ratio: float) -> bool:
    small, large = sorted((above.size, line.size))
    gap = _LINE_GAP if any(map(str.isalpha, line.text)) else _FIGURE_GAP
    # Smaller type just above a title, and centred on it, leads into it. Below, it is a subtitle.
    offset = abs(above.box.left + above.box.right - line.box.left - line.box.right) / 2
    leads_in = above.size < line.size and offset < _CENTRED * above.box.height
    return (
        large < (_SAME_TITLE if leads_in else ratio) * small
        and line.box.gap_across(above.box) < 0
        and line.box.gap_down(above.box) < gap * min(above.box.height, line.box.height)
        and not _BULLET.match(line.text)
    )


def _is_pictured(block: Sequence[Line], lines: Sequence[Line]) -> bool:
    """Text in a photograph, collage or word cloud has a busy ground, or touches scraps of text."""
    scraps = [line.box for line in lines if not line.is_legible and line not in block]
    return all(not line.is_on_plain_ground or any(map(line.box.overlaps, scraps)) for line in block)


def _prominence(block: Sequence[Line], lines: Sequence[Line], picture: Box, top: float) -> float:
    """Large and high counts most. Body text, code, logos and illustrations count less."""
    box = reduce(Box.union, (line.box for line in block))
    size, is_first = _size(block), box.top <= top
    weight = min(len(letters(block)) / _SHORT_LETTERS, 1) ** 0.25
    weight *= 1 - 0.5 * box.top / picture.height
    if any(_CODE.search(line.text) for line in block):
        weight *= 0.5
    if _is_paragraph(block) and not is_first:
        weight *= 0.7
    if _is_pictured(block, lines):
        weight *= 0.6
        if not is_first and len(lines) > _CARD_LINES:
            size = min(size, _LARGEST_PICTURED * statistics.median(line.size for line in lines))
    if box.left > 0.75 * picture.width and box.bottom < 0.25 * picture.height:
        weight *= 0.6
    if any(is_cut_off(line.box, picture) for line in block):
        weight *= 0.5
    return weight * size
