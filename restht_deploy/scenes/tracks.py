"""Following what moves before a fixed camera, and deciding which of it is worth a closer look."""

import math
from collections import Counter
from dataclasses import dataclass, field

from restht_deploy.scenes.motion import Blob
from restht_deploy.video.zoom import Box, around

PERSON, VEHICLE = "person", "vehicle"

_LARGE_SHARE = 0.3  # of a track's box; less movement than this is fidgeting
_FIRST_LOOK_S = 0.5  # by then, whoever comes in is mostly in view
_SETTLED_S = 0.3  # after a large movement: whoever has fallen lies, and whoever has left is gone
_VANISHING_SHARE = 0.25  # of the movement at the last look; less at the frame's edge is a departure
_MOVING_INTERVAL_S, _FIDGETING_INTERVAL_S = 1.5, 10.0
# Where nobody is found, as in a tree, the wait doubles with each look, up to the longest.
_FRUITLESS_INTERVALS_S = 0.3, 30.0
_GROWTH = 2.5  # so much more movement than a fruitless look saw is something else
_DOUBTED_MISSES = 2
_DOUBT_DISCOUNT = 0.25  # on movement where nobody is known to be, and again for each fruitless look
_BACKGROUND_SHARE = 0.15  # of the area of the largest person
_FORGOTTEN_S = 30.0
_MOST_TRACKS = 12


@dataclass(eq=False)
class Track:
    """A part of the view in which something moves or has moved. It may hold several subjects."""

    box: Box
    looked_at: float  # or began, if it has had no look
    moved_at: float = -math.inf
    moved_much_at: float = -math.inf
    woke_at: float = -math.inf  # when its last run of large movements began
    subjects: Counter[str] = field(default_factory=Counter)  # how many of each kind
    probability: float = 0.0  # that the likeliest of them is there
    is_down: bool = False  # someone lies or falls
    misses: int = 0  # looks in a row that found nobody
    cells: int = 0  # that moved most recently
    cells_at_look: int = 0
    unseen_cells: int = 0  # summed over every movement since its last look
    most_missed_cells: int = 0
    has_settled: bool = True  # it has had a look since its last large movement ended

    def is_quiet(self, time: float) -> bool:
        return time - self.moved_much_at >= _SETTLED_S

    @property
    def is_leaving(self) -> bool:
        is_at_edge = min(self.box.left, self.box.top, 1 - self.box.right, 1 - self.box.bottom) <= 0
        return is_at_edge and self.cells < _VANISHING_SHARE * self.cells_at_look

    @property
    def has_grown(self) -> bool:
        return self.cells > _GROWTH * self.most_missed_cells

    @property
    def is_doubted(self) -> bool:
        """Each look at the same tree or reflection is another chance to see someone in error."""
        return not self.subjects and self.misses >= _DOUBTED_MISSES and not self.has_grown

    def urgency(self, time: float) -> float:
        """Looks are rationed, so a person who moves must not queue behind every flicker."""
        if self.subjects and not self.has_settled and self.is_quiet(time):
            return math.inf  # they have just stopped, and may have fallen or left
        doubt = 0 if self.subjects else 1 + (0 if self.has_grown else self.misses)
        return self.unseen_cells * _DOUBT_DISCOUNT**doubt

    def due_at(self, time: float) -> float:
        """When it deserves the next look."""
        if self.subjects and not self.has_settled:
            wait_s = _SETTLED_S if self.is_quiet(time) or self.is_leaving else _MOVING_INTERVAL_S
            woken_at = self.woke_at + _FIRST_LOOK_S if self.woke_at > self.looked_at else math.inf
            return min(self.looked_at + wait_s, woken_at)
        if self.moved_at <= self.looked_at:
            return math.inf
        if self.subjects:
            return self.looked_at + _FIDGETING_INTERVAL_S
        if not self.misses or self.has_grown:
            return self.looked_at + _FIRST_LOOK_S
        shortest_s, longest_s = _FRUITLESS_INTERVALS_S
        return self.looked_at + min(shortest_s * 2 ** min(self.misses, 16), longest_s)

    def absorb(self, other: Track) -> None:
        self.box = around([self.box, other.box])
        self.subjects += other.subjects
        self.is_down |= other.is_down
        self.has_settled = False


class Tracker:
    def __init__(self) -> None:
        self.tracks: list[Track] = []

    def follow(self, blobs: list[Blob], time: float) -> None:
        """Give each blob to the track that it touches. Tracks that share a blob become one."""
        owned: dict[Track, list[Blob]] = {}
        for blob in blobs:
            near = [track for track in self.tracks if blob.box.touches(track.box)]
            if not near and len(self.tracks) >= _MOST_TRACKS:
                continue
            if not near:
                self.tracks.append(Track(blob.box, looked_at=time))
            track = max(near or self.tracks[-1:], key=lambda track: track.subjects.total())
            for other in near:
                if other is not track and bool(other.subjects) == bool(track.subjects):
                    track.absorb(other)
                    self.tracks.remove(other)
                    owned.setdefault(track, []).extend(owned.pop(other, []))
            owned.setdefault(track, []).append(blob)
        for track, own in owned.items():
            box = around(blob.box for blob in own)
            track.moved_at, track.cells = time, sum(blob.cells for blob in own)
            track.unseen_cells += track.cells
            if not track.subjects or box.area > _LARGE_SHARE * track.box.area:
                track.woke_at = time if track.is_quiet(time) else track.woke_at
                track.box, track.moved_much_at, track.has_settled = box, time, False
        self.tracks = [
            track
            for track in self.tracks
            if track.subjects or time - max(track.moved_at, track.looked_at) < _FORGOTTEN_S
        ]

    def merge_into(self, new: Track) -> None:
        """Someone just found, where someone is known to be, is most likely that person's feet."""
        for other in list(self.tracks):
            if other is not new and other.subjects & new.subjects and other.box.touches(new.box):
                subjects = new.subjects | other.subjects
                new.absorb(other)
                new.subjects = subjects
                self.tracks.remove(other)

    def is_background(self, track: Track) -> bool:
        """Whether it holds only, say, distant traffic behind someone who is near."""
        near = (other.box.area for other in self.tracks if PERSON in other.subjects)
        is_small = track.box.area < _BACKGROUND_SHARE * max(near, default=0)
        return is_small and PERSON not in track.subjects

    def most_due(self, time: float) -> Track | None:
        due = (track for track in self.tracks if track.due_at(time) <= time)
        return max(due, key=lambda track: track.urgency(time), default=None)

    def subjects(self) -> Counter[str]:
        return sum((track.subjects for track in self.tracks), Counter())
