"""Whether someone in a shot is down. A change is an event, however the camera moves.

Without this, the best sentence of a scene could say "lies" from before the fall.
"""

from dataclasses import replace

from restht_deploy.bundles.behaviour import DOWN
from restht_deploy.inference.runtime import Labels
from restht_deploy.scenes.keyframes import Event, Moment
from restht_deploy.scenes.subjects import down, peopled
from restht_deploy.scenes.tracks import PERSON

FALLEN, RISEN = 0.5, 0.1  # probabilities of being down; the gap keeps a doubt from flapping
_CLEARLY = 0.8  # one keyframe of the whole view must be surer, since no movement backs it up


class Posture:
    def __init__(self) -> None:
        self.is_down = False  # as far as the cues have told

    def see(self, moment: Moment, labels: Labels, tells_rising: bool) -> Moment:
        """`labels` are of the moment's keyframe, which shows the whole view."""
        if moment.new_shot:
            self.is_down = down(labels) > FALLEN
        elif not self.is_down and down(labels) > _CLEARLY:
            self.is_down = True
            return replace(moment, event=Event(DOWN, down(labels)))
        elif self.is_down and tells_rising and down(labels) < RISEN and peopled(labels) > _CLEARLY:
            self.is_down = False
            return replace(moment, event=Event(PERSON, peopled(labels)))
        return moment
