"""Whether someone in a shot is down. A change is an event, however the camera moves.

Without this, the best sentence of a scene could say "lies" from before the fall.
"""

from dataclasses import replace

from restht_deploy.bundles.behaviour import DOWN
from restht_deploy.inference.runtime import Labels, Runtime
from restht_deploy.scenes.keyframes import Event, Keyframe, Moment
from restht_deploy.scenes.subjects import down, peopled
from restht_deploy.scenes.tracks import PERSON

FALLEN, RISEN = 0.5, 0.1  # probabilities of being down; the gap keeps a doubt from flapping
_CLEARLY = 0.8  # one keyframe of the whole view must be surer, since no movement backs it up


class Posture:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.is_down = False  # as far as the cues have told
        self._coming: tuple[Keyframe, Event] | None = None

    def see(self, moment: Moment, tells_rising: bool) -> Moment:
        """The moment's keyframe, if it has one, shows the whole view."""
        if keyframe := moment.keyframe:
            labels, self._coming = self._runtime.labels(keyframe.features), None
            if moment.new_shot:
                self.is_down = down(labels) > FALLEN
            elif event := self._change(labels, tells_rising):
                self._coming, moment = (keyframe, event), replace(moment, keyframe=None)
        if self._coming is None:
            return moment
        # A file's keyframe may show a later frame, and the change is not told before that.
        (keyframe, event), time = self._coming, moment.frame.time
        if time < (keyframe.picture_time or keyframe.time):
            return moment
        was_down, self.is_down, self._coming = self.is_down, event.topic == DOWN, None
        if was_down == self.is_down:  # a closer look has told it meanwhile
            return moment
        return replace(moment, keyframe=replace(keyframe, time=time), event=event)

    def _change(self, labels: Labels, tells_rising: bool) -> Event | None:
        if not self.is_down and down(labels) > _CLEARLY:
            return Event(DOWN, down(labels))
        if self.is_down and tells_rising and down(labels) < RISEN and peopled(labels) > _CLEARLY:
            return Event(PERSON, peopled(labels))
        return None
