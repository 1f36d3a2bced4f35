"""Text that is read reaches files, live captions and clips, and stays text in every format."""

import html
import json
import math
import pickle
from io import BytesIO
from types import SimpleNamespace

import numpy as np
import pytest
from support import HEIGHT, WIDTH, ffmpeg, write_video
from test_reading import CARD, drawn, new_reader

from restht_deploy.cli.display.live_display import Printer
from restht_deploy.cli.display.preview import Preview
from restht_deploy.reading.reader import Ground
from restht_deploy.scenes.cards import quoted, with_cards
from restht_deploy.scenes.keyframes import Keyframe, Moment
from restht_deploy.scenes.splitting import split_scenes
from restht_deploy.subtitles.formats import render
from restht_deploy.subtitles.review import render_page
from restht_deploy.subtitles.timing import time_cues
from restht_deploy.video.frames import from_arrays

HEADINGS = ("<b>Plan</b>", "Now --> Next")


def slide(heading):
    bullets = ((20, 90 + 36 * row, 18, t) for row, t in enumerate(("Costs fell", "Sales rose")))
    return drawn((16, 20, 38, heading), *bullets)[:HEIGHT, :WIDTH].copy()


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    path = tmp_path_factory.mktemp("talk") / "talk.mp4"
    return write_video(path, [(slide(heading), 3) for heading in HEADINGS], rate=5)


def quotes(texts):
    return tuple(text.split('"')[1] for text in texts)


def test_each_slide_has_a_cue_that_stays_text(captioner, talk, tmp_path):
    described = list(captioner.scenes(talk, 0, math.inf, 0))
    cues = [cue for cue, _ in described]
    assert quotes(cue.text for cue in cues) == HEADINGS
    assert [cue.start for cue in cues] == [0, 3]
    rows = json.loads("".join(render(cues, "json")))
    assert rows[0]["screen_text"] == [HEADINGS[0], "Costs fell", "Sales rose"]
    page = "".join(render_page(described, "talk", 0))
    assert all(html.escape(cue.text) in page for cue in cues) and "<b>Plan" not in page
    for kind in ("srt", "vtt"):
        (file := tmp_path / f"talk.{kind}").write_text("".join(render(cues, kind)), "utf-8")
        assert file.read_text("utf-8").count("-->") == 2
        played = ffmpeg("-i", file, "-f", "ass", "-").decode()
        assert played.count("Dialogue:") == 2 and "{\\b1}" not in played and "Next" in played


@pytest.mark.parametrize("cosine", [1, 0], ids=["seen as one scene", "seen as two"])
def test_like_slides_with_one_sentence_get_a_cue_each(cosine):
    """The second slide's keyframe comes before its text has settled."""
    features = {"appearance": np.array([[1.0, 0]])}
    runtime = SimpleNamespace(picture_shape=(8, 8, 3), encode=lambda _: [features])
    reader = new_reader(medium=("text",))
    reader.ground_of = lambda _: Ground.CARD
    later = {"appearance": np.array([[cosine, 1.0 - cosine]])}
    keyframes = {0: Keyframe(0, features, None, 1), 20: Keyframe(4, later, None, 1)}
    slides = [drawn((20, 20, 38, f"How we made the plan, part {part}")) for part in (1, 2)]
    frames = from_arrays((n / 5, slides[n // 20]) for n in range(40))
    moments = (Moment(frame, keyframes.get(n), n == 0) for n, frame in enumerate(frames))
    scenes = split_scenes(with_cards(moments, runtime, reader), 0.9)
    cues = [cue for cue, _ in time_cues(scenes, lambda scene: quoted(scene.card, [CARD]), 0.2)]
    assert [(cue.start, cue.text[-7:-1]) for cue in cues] == [(0, "part 1"), (4, "part 2")]


def test_a_title_over_a_picture_is_quoted_only_while_it_shows():
    features = {"appearance": np.array([[1.0, 0]])}
    runtime = SimpleNamespace(picture_shape=(8, 8, 3), encode=lambda _: [features])
    reader = new_reader(medium=("filmed", "text"))
    reader.ground_of = lambda _: Ground.PICTURE
    views = [drawn((180, 110, 48, text)) | 60 for text in ("", "Coming soon", "")]
    for view in views:
        view[220:, :300] = 200
    frames = from_arrays((n / 5, views[n // 20]) for n in range(60))
    first = Keyframe(0, features, None, 1)
    moments = (Moment(frame, None if n else first, n == 0) for n, frame in enumerate(frames))
    moments = list(with_cards(moments, runtime, reader))
    cues = time_cues(split_scenes(moments, 0.9), lambda scene: quoted(scene.card, [CARD]), 0.2)
    expected = [(0, CARD.text), (4.2, 'Title: "Coming soon"'), (8, CARD.text)]
    assert [(cue.start, cue.text) for cue, _ in cues] == expected
    assert not any(moment.awaits_card for moment in moments)


def test_live_captions_quote_each_slide(captioner, capsys):
    frames = [(n / 5, slide(HEADINGS[n // 15])) for n in range(30)]
    preview = Preview.__new__(Preview)  # with no window, to see what it would be sent
    preview._text, shown = "", []
    with Printer(as_json=False) as printer:
        for update in captioner.updates(frames, math.inf):
            printer.take(update)
            if update.caption:
                preview._pipe = BytesIO()
                preview.take(update)
                shown += pickle.loads(preview._pipe.getvalue())[1]
    assert quotes(capsys.readouterr().out.splitlines()) == quotes(shown) == HEADINGS


def test_a_clip_is_quoted(captioner):
    assert quotes([captioner.describe(slide("Conclusion")).text]) == ("Conclusion",)
