"""Events before a fixed camera: someone or a vehicle comes or goes, or a person falls or rises.

Pixels say where and when to look, and the model says who is there. Movement alone is no event.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from restht_deploy.bundles.behaviour import DOWN
from restht_deploy.inference.runtime import Labels, Runtime
from restht_deploy.scenes.keyframes import Event, Keyframe, Moment
from restht_deploy.scenes.motion import Background, Motion
from restht_deploy.scenes.posture import FALLEN, RISEN, Posture
from restht_deploy.scenes.subjects import down, kinds_of, peopled, subjects_in
from restht_deploy.scenes.tracks import PERSON, Track, Tracker
from restht_deploy.video.frames import Frame
from restht_deploy.video.zoom import WHOLE, Box, around, zoom_on, zoomed_picture

_COMPARISON_INTERVAL_S = 0.19  # just under a whole number of frames at the usual rates
_AFTER_CUT_S = 8.0  # until then it is an edited video, whose cuts tell what happens
_AFTER_CAMERA_MOVE_S = 2.0
_LONGEST_FLASH_S = 0.4
_FRESH_S = 1.2  # a keyframe this recent still shows who is there
_LOOK_INTERVAL_S, _LOOKS_IN_HAND = 1.0, 6  # on average, and in a burst: this bounds the cost
_MOST_COUNTED = 3  # one more in a crowd is no news
_COUNT_INTERVAL_S = 3.0  # between events that only change how many there are
_MOST_MISSES = 3  # of a subject that still moves
_DARK_BRIGHTNESS = 24
_CLOSE_UP_SHARE = 0.25  # of the frame: what so large a subject does shows in the whole picture
_UPHEAVAL = 2.0  # times the cosine distance that ends a scene


def with_events(moments: Iterable[Moment], runtime: Runtime) -> Iterator[Moment]:
    """Adds zoomed keyframes and events. It reads no frame ahead, so it suits live sources too."""
    camera, posture = _Camera(), Posture(runtime)
    watcher: _Watcher | None = None
    last: Keyframe | None = None
    for moment in moments:
        frame, last = moment.frame, moment.keyframe or last
        motion = camera.take(moment)
        watcher = watcher if camera.is_fixed else None
        may_watch = camera.is_fixed and not (watcher or frame.blank or moment.mixed)
        if may_watch and last and frame.time - last.time >= _FRESH_S:
            last = _look(runtime, frame, WHOLE)
            moment = replace(moment, keyframe=last, encoded=(*moment.encoded, last))
        # The whole view overlooks someone small who lies, so it cannot overrule a closer look.
        moment = posture.see(moment, tells_rising=watcher is None)
        if watcher:
            if motion:
                watcher.tracker.follow(motion.blobs, frame.time)
            moment = watcher.see(moment, may_look=motion is not None)
            if any(track.subjects for track in watcher.tracker.tracks):
                moment = replace(moment, follows_someone=True)
        elif may_watch and last:
            watcher = _Watcher(runtime, posture, last, frame.time)
        yield moment


def _look(runtime: Runtime, frame: Frame, zoom: Box) -> Keyframe:
    picture = zoomed_picture(frame, zoom, runtime.picture_shape)
    aspect = frame.aspect * (zoom.right - zoom.left) / (zoom.bottom - zoom.top)
    return Keyframe(frame.time, runtime.encode([picture])[0], picture, aspect, zoom)


class _Camera:
    """Tells whether the view is a fixed one, and what moves in it."""

    def __init__(self) -> None:
        self.is_fixed = False
        self._background = Background()
        self._compared_at = self._fixed_from = self._unmixed_at = self._jolted_at = -math.inf
        self._was_blank = True

    def take(self, moment: Moment) -> Motion | None:
        """None for the frames between two comparisons."""
        frame, time = moment.frame, moment.frame.time
        is_lost = frame.after_break or (frame.blank and (moment.mixed or _is_dark(frame)))
        if is_lost:
            self._background = Background()
        elif moment.new_shot and not self._was_blank:
            self._fixed_from = time + _AFTER_CUT_S
        self._was_blank = frame.blank or (self._was_blank and moment.mixed)
        self._unmixed_at = self._unmixed_at if moment.mixed else time
        # Live, a steady mover can pass for a dissolve, so only a flash is waited out.
        is_flash = moment.mixed and time - self._unmixed_at < _LONGEST_FLASH_S
        is_due = time >= max(
            self._compared_at + _COMPARISON_INTERVAL_S, self._fixed_from - _AFTER_CAMERA_MOVE_S
        )
        motion = None
        if is_due and moment.has_own_pixels and not (is_flash or is_lost):
            self._compared_at, motion = time, self._background.compare(frame)
        is_moving = False
        if motion and motion.camera_moved:  # once may be only something large that passes close by
            is_moving, self._jolted_at = time - self._jolted_at < _AFTER_CAMERA_MOVE_S, time
        if is_moving or _shows_text(moment):
            self._fixed_from = max(self._fixed_from, time + _AFTER_CAMERA_MOVE_S)
        self.is_fixed = time >= self._fixed_from and not is_lost
        return motion


def _shows_text(moment: Moment) -> bool:
    return moment.awaits_card or bool(moment.card and moment.card.reading.main)


def _is_dark(frame: Frame) -> bool:
    return float(frame.thumbnail.mean()) < _DARK_BRIGHTNESS


class _Watcher:
    """Keeps count of who is in one fixed view."""

    def __init__(self, runtime: Runtime, posture: Posture, whole: Keyframe, time: float) -> None:
        self._runtime, self._posture = runtime, posture
        self.tracker = Tracker()
        self._looks_spent_until = self._told_at = -math.inf
        self._shows_bare_view = False  # a departure has left a view that would count as blank
        labels = runtime.labels(whole.features)
        # Whoever is there already does not arrive by moving. Vehicles may be parked for good.
        for subject in subjects_in(whole.features, labels):
            if subject.kind == PERSON:
                track = Track(subject.box, time, subjects=kinds_of([subject]))
                track.is_down = self._posture.is_down
                self.tracker.tracks.append(track)
        self._told = self._census()  # how many of each kind the cues have accounted for

    def see(self, moment: Moment, may_look: bool) -> Moment:
        frame = moment.frame
        if self._shows_bare_view:
            frame.blank, moment = False, replace(moment, new_shot=False)
        if moment.event:  # a fall that the whole view showed
            self._told_at = frame.time
            for other in self.tracker.tracks:
                if PERSON in other.subjects:  # until a closer look at each says who it was
                    other.is_down, other.has_settled = True, False
            return moment
        if moment.keyframe and not moment.new_shot and not self._needs_whole_view(moment):
            moment = replace(moment, keyframe=None)
        track = self.tracker.most_due(frame.time) if may_look and not moment.new_shot else None
        if track is None or not self._can_afford_look(frame.time):
            return moment
        had_subjects = bool(track.subjects)
        look, labels = self._examine(track, frame)
        moment = replace(moment, encoded=(*moment.encoded, look))
        if track.subjects and not self._is_worth_telling(track, look):
            return moment
        event = self._event(track, had_subjects, labels, frame.time)
        if event and event.is_departure:
            if look.zoom != WHOLE:
                look = _look(self._runtime, frame, WHOLE)
                moment = replace(moment, encoded=(*moment.encoded, look))
            event = self._confirmed(event, look)
        if event:
            self._told_at, self._shows_bare_view = frame.time, self._shows_bare_view or frame.blank
            frame.blank = False
        if not event and (moment.keyframe or not track.subjects or track.misses):
            return moment
        return replace(moment, keyframe=look, event=event, is_followed=not event)

    def _is_worth_telling(self, track: Track, look: Keyframe) -> bool:
        """No label backs up the detector on a vehicle or an animal, so a sentence must."""
        if self.tracker.is_background(track):
            return False
        if PERSON in track.subjects or track.subjects & self._told:
            return True
        wording = self._runtime.behaviour.events
        assert wording is not None
        topics = [wording.topics[kind] for kind in track.subjects]
        captions = self._runtime.captions(look.features)
        return any(topic.is_named_in(caption.text) for caption in captions for topic in topics)

    def _needs_whole_view(self, moment: Moment) -> bool:
        """Whether a keyframe of the whole view may start a scene.

        It overlooks a small person, and would call the place empty.
        """
        if moment.cosine_distance > _UPHEAVAL * (1 - self._runtime.behaviour.same_scene_cosine):
            return not self._shows_bare_view
        tracks = self.tracker.tracks
        if any(not track.subjects and not track.misses for track in tracks):
            return False  # a closer look is coming
        sizes = [track.box.area for track in tracks if track.subjects]
        return not sizes or max(sizes) > _CLOSE_UP_SHARE

    def _can_afford_look(self, time: float) -> bool:
        spent_until = max(self._looks_spent_until, time - _LOOKS_IN_HAND * _LOOK_INTERVAL_S)
        if spent_until <= time:
            self._looks_spent_until = spent_until + _LOOK_INTERVAL_S
        return spent_until <= time

    def _examine(self, track: Track, frame: Frame) -> tuple[Keyframe, Labels]:
        look = _look(self._runtime, frame, zoom_on(track.box, frame.aspect))
        labels = self._runtime.labels(look.features)
        subjects = subjects_in(look.features, labels, look.zoom, track)
        was_leaving, was_known = track.is_leaving, bool(track.subjects)
        track.looked_at, track.has_settled = frame.time, track.is_quiet(frame.time)
        track.cells_at_look, track.unseen_cells = track.cells, 0
        if subjects:
            track.box, track.subjects = around(s.box for s in subjects), kinds_of(subjects)
            threshold = RISEN if track.is_down else FALLEN
            track.is_down = PERSON in track.subjects and down(labels) > threshold
            track.probability = max(subject.probability for subject in subjects)
            track.misses = track.most_missed_cells = 0
            if not was_known:
                self.tracker.merge_into(track)
            return look, labels
        track.misses += 1
        track.most_missed_cells = max(track.most_missed_cells, track.cells)
        if track.subjects and (track.has_settled or was_leaving or track.misses >= _MOST_MISSES):
            self.tracker.tracks.remove(track)
            track.subjects = Counter()
        return look, labels

    def _census(self) -> Counter[str]:
        return Counter({k: min(n, _MOST_COUNTED) for k, n in self.tracker.subjects().items()})

    def _event(self, track: Track, had_subjects: bool, labels: Labels, time: float) -> Event | None:
        census, told = self._census(), self._told
        is_down = any(other.is_down for other in self.tracker.tracks)
        if track.is_down and not self._posture.is_down:
            told[PERSON], self._posture.is_down = max(told[PERSON], census[PERSON]), True
            return Event(DOWN, down(labels))
        if had_subjects and not track.subjects:
            self._told, self._posture.is_down = census & told, self._posture.is_down and is_down
            gone = next((kind for kind in told if not census[kind]), None)
            return Event(gone, 1 - peopled(labels), is_departure=True) if gone else None
        may_count = time - self._told_at >= _COUNT_INTERVAL_S
        # A vehicle or an animal in a person's track may be only what they walk past.
        for kind in [PERSON] if PERSON in track.subjects else track.subjects:
            has_come = census[kind] > told[kind] and (may_count or not told[kind])
            has_risen = kind == PERSON and self._posture.is_down and not is_down and may_count
            if has_come or has_risen:
                told[kind] = max(told[kind], census[kind])
                self._posture.is_down &= is_down
                return Event(kind, track.probability)
        return None

    def _confirmed(self, departure: Event, whole: Keyframe) -> Event | None:
        """Someone who has only been lost sight of is followed again."""
        labels = self._runtime.labels(whole.features)
        stayers = [s for s in subjects_in(whole.features, labels) if s.kind == PERSON]
        if departure.topic != PERSON or not stayers:
            return departure
        box = around(person.box for person in stayers)
        self.tracker.tracks.append(Track(box, whole.time, subjects=kinds_of(stayers)))
        self._told[PERSON] = self._census()[PERSON]
        return None
