"""Adding what is read on screen to the moments of a file or a live source."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from restht_deploy.inference.features import Features
from restht_deploy.inference.runtime import Runtime
from restht_deploy.reading.reader import ScreenReader
from restht_deploy.reading.watching import Card, TextWatch
from restht_deploy.results import Caption
from restht_deploy.scenes.keyframes import Keyframe, Moment

_PERHAPS_TEXT = 0.005  # the probability of that medium, above which the sentence is asked too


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
            medium = _readable_medium(keyframe.features, runtime, reader)
            watch = (watch or TextWatch(reader, medium)) if medium else None
        if watch is None:
            card = None
        elif moment.has_own_pixels and not moment.mixed:
            card = watch.take(frame)
        encoded_at = frame.time if keyframe else encoded_at
        if card and card.start > encoded_at:  # the model has not seen this card
            encoded_at = frame.time
            picture = frame.picture(runtime.picture_shape)
            keyframe = Keyframe(frame.time, runtime.encode([picture])[0], picture, frame.aspect)
            moment = replace(moment, encoded=(*moment.encoded, keyframe))
        if watch:
            moment = replace(moment, keyframe=keyframe, card=card, awaits_card=watch.is_settling)
        yield moment


def quoted(card: Card | None, captions: Iterable[Caption]) -> Iterator[Caption]:
    """The card's quotes, and then the model's captions."""
    rest = iter(captions)
    if card:
        yield from card.reading.captions(next(rest, None))
        rest = (replace(caption, screen_text=card.reading.screen_text) for caption in rest)
    yield from rest


def _readable_medium(features: Features, runtime: Runtime, reader: ScreenReader) -> str | None:
    media = runtime.labels(features)["medium"]  # far cheaper than a sentence
    medium = max(media, key=media.__getitem__)
    is_in_doubt = medium == "screen" or (medium != "text" and media["text"] > _PERHAPS_TEXT)
    caption = next(runtime.captions(features), None) if is_in_doubt else None
    return medium if medium == "text" or (caption and reader.reads(caption)) else None
