"""Reading cards and slides, with the real OCR graphs on pictures drawn here."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from packaging.requirements import Requirement
from PIL import Image, ImageDraw, ImageFilter
from skimage import measure

from restht_deploy.reading.boxes import _connected
from restht_deploy.reading.layout import main_text
from restht_deploy.reading.lines import Box, Line
from restht_deploy.reading.marks import Marks, with_whole_words
from restht_deploy.reading.ocr import Ocr
from restht_deploy.reading.quotes import quoting
from restht_deploy.reading.reader import Ground, ScreenReader
from restht_deploy.reading.watching import TextWatch
from restht_deploy.results import Caption
from restht_deploy.subtitles.lines import wrap
from restht_deploy.video.frames import from_arrays

SLIDE = Caption("A slide with text", 0.9, "text", "none")
CARD = Caption("White text on a black background", 0.8, "text", "none")
BULLETS = ("Costs fell", "Sales rose")


def drawn(*texts):
    """`texts` are (x, y, size in pixels, text)."""
    image = Image.new("RGB", (640, 288))
    for x, y, size, text in texts:
        ImageDraw.Draw(image).text((x, y), text, "white", font_size=size)
    return np.array(image)


def slide(heading, bullets=BULLETS):
    body = ((60, 110 + 44 * row, 22, text) for row, text in enumerate(bullets))
    return drawn((40, 24, 44, heading), *body)


def frame(picture):
    return next(from_arrays([(0, picture)]))


def new_reader(**labels):
    bundle = SimpleNamespace(manifest=SimpleNamespace(labels=labels))
    behaviour = SimpleNamespace(styles={"plain": SimpleNamespace(quotes_text=True)})
    return ScreenReader(SimpleNamespace(bundle=bundle, behaviour=behaviour, style="plain"), 1)


@pytest.fixture(scope="module")
def reader():
    return new_reader(medium=("filmed", "screen", "text"))


@pytest.fixture
def searches(monkeypatch):
    """Gains an item whenever the detector runs."""
    calls, find = [], Ocr.find
    monkeypatch.setattr(Ocr, "find", lambda *arguments: calls.append(1) or find(*arguments))
    return calls


def watched(reader, pictures):
    """Each (start, best caption) that a watch shows of pictures at 5 frames a second."""
    watch = TextWatch(reader)
    cards = map(watch.take, from_arrays((n / 5, picture) for n, picture in enumerate(pictures)))
    return list(dict.fromkeys((c.start, c.reading.captions(CARD)[0].text) for c in cards if c))


def test_a_slide_is_quoted_and_all_its_lines_are_kept(reader):
    captions = reader.captions(frame(slide("Conclusion")), SLIDE)
    assert [c.text for c in captions] == ['A slide: "Conclusion"', '"Conclusion"', SLIDE.text]
    assert {c.screen_text for c in captions} == {("Conclusion", *BULLETS)}
    assert captions[0].confidence > 0.8 and captions[0].medium == "text"


def test_titles_credits_and_shots_with_no_sentence(reader):
    title = frame(drawn((180, 110, 44, "Coming soon")))
    credit = frame(drawn((220, 100, 32, "Directed by"), (225, 140, 32, "Ann Smith")))
    assert reader.captions(title, CARD)[0].text == 'Title: "Coming soon"'
    assert reader.captions(title, None)[0].text == 'Text: "Coming soon"'
    assert reader.captions(credit, CARD)[0].text == 'Credits: "Directed by Ann Smith"'


def test_columns_are_read_one_after_the_other(reader):
    cells = [(40, 100, "one"), (40, 140, "two"), (400, 100, "three"), (400, 140, "four")]
    picture = drawn(*((x, y, 26, text) for x, y, text in cells))
    best, *_ = reader.captions(frame(picture), SLIDE)
    assert best.screen_text == ("one", "two", "three", "four")


@pytest.mark.parametrize(
    "picture",
    [
        slide("Conclusion") // 8,
        np.array(Image.fromarray(slide("Conclusion")).filter(ImageFilter.GaussianBlur(8))),
        drawn((-30, 100, 44, "Conclusion")),
        drawn((200, 100, 11, "Conclusion")),
        np.zeros((1, 1, 3), np.uint8),
    ],
    ids=["faded", "blurred", "cut off", "tiny", "one pixel"],
)
def test_doubtful_text_leaves_the_models_sentence(reader, picture):
    assert [c.text for c in reader.captions(frame(picture), SLIDE)] == [SLIDE.text]


def test_a_screen_is_quoted_only_where_a_heading_stands_out(reader):
    page, rows = Caption("A web page", 0.9, "screen"), ("Open", "Save", "Print", "Close")
    headed, bare = (frame(slide(heading, rows)) for heading in ("Pricing", ""))
    assert reader.captions(headed, page, Ground.SCREEN)[0].text == 'A screen: "Pricing"'
    assert reader.captions(bare, page, Ground.SCREEN) == [page]


def test_over_a_picture_only_a_large_title_is_quoted(reader):
    street = Caption("A street", 0.8, "filmed")
    title, sign = (frame(drawn((180, 110, size, "Coming soon"))) for size in (48, 22))
    assert reader.captions(title, street, Ground.PICTURE)[0].text == 'Text: "Coming soon"'
    assert [c.text for c in reader.captions(sign, street, Ground.PICTURE)] == [street.text]


@pytest.mark.parametrize(
    ("media", "sentence", "ground"),
    [
        ({"text": 0.9}, None, Ground.CARD),
        ({"screen": 0.9}, "A slide with text", Ground.CARD),
        ({"screen": 0.9}, "A web page", Ground.SCREEN),
        ({"screen": 0.9}, "Code in an editor", None),
        ({"filmed": 0.9, "text": 0.1}, None, Ground.PICTURE),
        ({"filmed": 1.0}, None, None),
    ],
)
def test_which_shots_are_read(media, sentence, ground):
    reader = new_reader(medium=("filmed", "screen", "text"))
    reader._runtime.labels = lambda _: {"medium": {"text": 0.0} | media}
    reader._runtime.captions = lambda _: iter([Caption(sentence, 0.9)])
    assert reader.ground_of({}) is ground


@pytest.mark.parametrize(("left_px", "right_px"), [(150, 520), (92, 470), (92, 520)])
def test_a_box_that_stops_inside_a_word_is_widened(left_px, right_px):
    picture = drawn((100, 100, 44, "Conclusions reached"))
    box = with_whole_words(Box(left_px / 640, 96 / 640, right_px / 640, 156 / 640), picture)
    inked = np.flatnonzero(picture.any((0, 2)))
    assert inked[0] - 16 <= 640 * box.left < inked[0]
    assert inked[-1] < 640 * box.right <= max(inked[-1] + 16, right_px)


@example(0.1, 0.445, 0.5, 0.05)  # mostly below the picture
@given(st.floats(-0.1, 1), st.floats(-0.1, 0.5), st.floats(0, 1), st.floats(0, 0.2))
def test_any_box_can_be_widened_and_none_shrinks(left, top, width, height):
    box = Box(left, top, left + width, top + height)
    widened = with_whole_words(box, slide("Conclusion"))
    assert widened.union(box) == widened


@pytest.mark.parametrize(
    ("read", "settled"),
    [("14O", "140"), ("2.O", "2.0"), ("N0T", "NOT")]
    + [(text, text) for text in ("H2O", "CO2", "0.5", "Step 0")],
)
def test_a_round_letter_in_doubt_follows_its_neighbours(reader, read, settled):
    characters = reader._ocr._characters
    steps = np.zeros((len(read), len(characters)))
    for step, character in zip(steps, read, strict=True):
        step[[characters.index(c) for c in "O0"]] = 0.4 * (character in "O0")
        step[characters.index(character)] = 0.6
    classes = reader._ocr._with_zeros_settled(steps).argmax(1)
    assert "".join(characters[index] for index in classes) == settled


def line(text, left, top, height, confidence=1.0, is_plain=True):
    box = Box(left, top, left + height * (len(text) + 1) / 2, top + height)
    return Line(box, text, confidence, 255, is_plain)


@pytest.mark.parametrize(
    "others",
    [
        [line("blog", 0.5, 0.17, 0.2, is_plain=False)],
        [line("Megastore", 0.6, 0.2, 0.06), line("xqzxqzxqz", 0.6, 0.25, 0.03, confidence=0.3)],
        [line("1,247", 0.05, 0.11, 0.04)],
        [line("Subscribe now", 0.3, 0.49, 0.07)],
    ],
    ids=["word cloud", "collage", "figure", "footer"],
)
def test_a_heading_is_not_displaced_or_joined_by(others):
    heading = line("Where to begin", 0.05, 0.05, 0.04)
    body = [line(text, 0.05, 0.25 + 0.05 * row, 0.025) for row, text in enumerate(BULLETS * 2)]
    assert main_text([heading, *body, *others], Box(0, 0, 1, 0.5625)) == [heading]


def test_a_narrow_gap_is_a_space_only_where_the_recogniser_suspects_one():
    strip, starts = np.zeros((48, 170, 3), np.uint8), (4, 34, 69, 99, 129)
    for start in starts:
        strip[8:40, start : start + 26] = 255  # bold: more ink than ground
    marks = Marks(strip, 1.0)
    placed = [(letter, start + 13) for letter, start in zip("TOBED", starts, strict=True)]
    assert marks.spaced(placed, np.array([])) == "TOBED"
    assert marks.spaced(placed, np.array([64, 97])) == "TO BED"


def test_a_model_with_no_medium_reads_nothing_and_a_reader_loads_nothing_unasked(monkeypatch):
    monkeypatch.setattr(Ocr, "__init__", lambda *_: pytest.fail("the graphs were loaded"))
    assert new_reader().ground_of({}) is None
    assert new_reader(medium=("filmed", "text")).is_on


def test_threads_share_one_silent_reading_of_a_picture(searches, capfd):
    reader, picture = new_reader(medium=("text",)), slide("Summary")
    frames = [frame(np.maximum(picture, level)) for level in range(4)]
    with ThreadPoolExecutor(4) as pool:
        texts = set(pool.map(lambda one: reader.captions(one, SLIDE)[0].text, frames))
    assert texts == {'A slide: "Summary"'} and len(searches) == 1
    assert capfd.readouterr() == ("", "")


def test_what_counts_as_a_change(reader, searches):
    picture = slide("Step 1")
    pointed = picture.copy()
    pointed[200:216, 400:410] = 255
    reader.captions(frame(picture), SLIDE)
    searches.clear()

    def starts(after):
        return [start for start, _ in watched(reader, [picture] * 3 + [after] * 3)]

    for same in (pointed, slide("Step 1", (*BULLETS, "More")), np.roll(picture, -20, 0)):
        assert starts(same) == [0]
    assert not searches
    assert starts(slide("Step 2")) == [0, 0.6]
    assert starts(slide("Step 1", ("Hire a team", "Find a room"))) == [0, 0.6]


def test_a_watch_gives_each_slide_one_card(reader):
    growing = [slide("Results", BULLETS[:count]) for count in (0, 1, 2) for _ in range(6)]
    assert watched(reader, growing + [slide("Outlook")] * 8) == [
        (0, 'Title: "Results"'),
        (3.6, 'Title: "Outlook"'),
    ]


def test_slides_with_nothing_to_quote_get_a_card_each(reader):
    small = [[drawn((200, 100, 12, text))] * 3 for text in ("Costs fell again", "We hired a team")]
    assert watched(reader, small[0] + small[1]) == [(0, CARD.text), (0.6, CARD.text)]


def test_a_watch_waits_for_text_that_is_typed_out(reader):
    typed = [drawn((60, 110, 44, "Coming soon"[:count])) for count in (3, 5, 8, 9, 10, 11, 11, 11)]
    assert [text for _, text in watched(reader, typed)] == ['Title: "Coming soon"']


def test_rolling_credits_are_read_once_a_screenful(reader, searches):
    names = ("Producer", "Ann Smith", "Bob Jones")
    rolling = [
        drawn(*((240, 150 - 7 * step + 38 * row, 30, name) for row, name in enumerate(names)))
        for step in range(24)
    ]
    assert watched(reader, rolling) == [(0, 'Credits: "Producer Ann Smith Bob Jones"')]
    assert len(searches) == 1


@given(st.lists(st.sampled_from(["the", "of", "Results", "x" * 30, "a,"]), min_size=1, max_size=30))
def test_every_quote_fits_a_cue_and_is_the_start_of_the_text(words):
    line = Line(Box(0, 0, 1, 1), " ".join(words), 0.9, 255)
    *quotes, last = quoting([line], [line], SLIDE)
    assert last.text == SLIDE.text
    for quote in quotes:
        inner = quote.text.split('"')[1]
        assert wrap(quote.text)
        assert inner == line.text or (inner.endswith("...") and line.text.startswith(inner[:-3]))


@given(arrays(bool, (7, 9)))
def test_patches_are_those_of_scikit_image(mask):
    regions = measure.regionprops(measure.label(mask, connectivity=1))
    expected = sorted((r.bbox[1], r.bbox[0], r.bbox[3], r.bbox[2]) for r in regions)
    assert sorted(_connected(mask)) == expected


def test_the_graphs_bring_no_second_opencv_or_onnxruntime_and_import_none():
    names = {Requirement(text).name.replace("_", "-") for text in metadata.requires("rapidocr")}
    assert {name for name in names if name.startswith(("opencv", "onnx"))} == {"opencv-python"}
    code = "import sys, restht_deploy.reading.ocr as o; o.Ocr(1); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"cv2", "rapidocr"}.intersection(modules)
