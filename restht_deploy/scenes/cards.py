"""Adding what is read on screen to the moments of a file or a live source."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from restht_deploy.inference.runtime import Runtime
from restht_deploy.reading.reader import Ground, ScreenReader
from restht_deploy.reading.watching import Card, TextWatch
from restht_deploy.results import Caption
from restht_deploy.scenes.keyframes import Keyframe, Moment


def with_cards(
    moments: Iterable[Moment], runtime: Runtime, reader: ScreenReader
) -> Iterator[Moment]:
    if not reader.is_on:
        yield from moments
        return
    watch: TextWatch | None = None
    card: Card | None = None
    encoded_at = 0.0
    for moment in moments:
        frame, keyframe = moment.frame, moment.keyframe
        if moment.new_shot or frame.blank:
            watch = card = None
        if keyframe and not (card and card.reading.main):
            ground = reader.ground_of(keyframe.features)
            if not (watch and watch.ground is ground):
                watch = TextWatch(reader, ground) if ground else None
        # Most pictures bear no title, so nothing waits for one, and the lack of one starts no cue.
        is_picture = watch is not None and watch.ground is Ground.PICTURE
        if watch is None:
            card = None
        elif moment.has_own_pixels and not moment.mixed:
            shown = watch.take(frame)
            card = shown if card or not is_picture or (shown and shown.reading.main) else None
        encoded_at = frame.time if keyframe else encoded_at
        if card and card.start > encoded_at:  # the model has not seen this card
            encoded_at = frame.time
            picture = frame.picture(runtime.picture_shape)
            keyframe = Keyframe(frame.time, runtime.encode([picture])[0], picture, frame.aspect)
            moment = replace(moment, encoded=(*moment.encoded, keyframe))
        if watch:
            awaits_card = watch.is_settling and not is_picture
            moment = replace(moment, keyframe=keyframe, card=card, awaits_card=awaits_card)
        yield moment


def quoted(card: Card | None, captions: Iterable[Caption]) -> Iterator[Caption]:
    """The card's quotes, and then the model's captions."""
    rest = iter(captions)
    if card:
        yield from card.reading.captions(next(rest, None))
        rest = (replace(caption, screen_text=card.reading.screen_text) for caption in rest)
    yield from rest
