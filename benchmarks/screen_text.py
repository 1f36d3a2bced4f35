"""How often the main text of a title card or slide is quoted rightly, and what reading costs.

    python benchmarks/screen_text.py FOLDER [--threads N]

FOLDER holds each file of verdicts/screen-text.jsonl as OWNER+REPOSITORY/PATH. The answers there
are model-labelled.
"""

import argparse
import json
import re
import statistics
import time
from collections import Counter
from pathlib import Path

from restht_deploy import Captioner
from restht_deploy.reading.reader import ScreenReader
from restht_deploy.video.reader import Video

ANSWERS = Path(__file__).parent / "verdicts" / "screen-text.jsonl"
_LONGEST_WHOLE_QUOTE = 65  # characters; a longer text may not fit a cue with its label


def verdict(cue: str, answers: list[str]) -> str:
    """Case and punctuation aside, a right quote is the answer, or a long answer's first words."""
    quote = re.search('"(.*)"', cue)
    if not quote:
        return "unquoted"
    words = re.findall(r"\w+", quote[1].casefold())
    for answer in answers:
        expected = re.findall(r"\w+", answer.casefold())
        is_excerpt = quote[1].endswith("...") and len(answer) > _LONGEST_WHOLE_QUOTE
        if words == (expected[: len(words)] if is_excerpt else expected):
            return "right"
    return "wrong"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, default=0)
    options = parser.parse_args()
    runtime = Captioner(threads=options.threads).runtime
    reader = ScreenReader(runtime, options.threads)
    verdicts: Counter[str] = Counter()
    reading_s = []
    for row in map(json.loads, ANSWERS.read_text("utf-8").splitlines()):
        path = options.folder / row["source"].split()[0].replace("/", "+") / row["path"]
        with Video.open(path, options.threads) as video:
            frame = next(video.frames(row["time"]))
        (features,) = runtime.encode([frame.picture(runtime.picture_shape)])
        caption = next(runtime.captions(features), None)
        ground = reader.ground_of(features)
        started = time.perf_counter()
        captions = reader.captions(frame, caption, ground) if ground else []
        cue = captions[0].text if captions else ""
        if captions and captions[0].screen_text:
            reading_s.append(time.perf_counter() - started)
        verdicts[found := verdict(cue, row["main_text"])] += 1
        print(f"{found:8} {ground!s:15} {row['source'][:12]} {row['path']} {row['time']:g}: {cue}")
    print(", ".join(f"{count} {name}" for name, count in verdicts.most_common()))
    print(f"Reading: median {statistics.median(reading_s):.3f} s, longest {max(reading_s):.3f} s")


if __name__ == "__main__":
    main()
