"""One sentence from a bundle, with onnxruntime and NumPy alone: a model for other languages.

    ffmpeg -i clip.mp4 -vf fps=1,scale=224:224:flags=bilinear -pix_fmt rgb24 -f rawvideo - \
        | python examples/describe.py BUNDLE

From the same features it says what `Captioner.describe` says in FP32. Around this loop, the product
also encodes only the keyframes that it needs, quotes text on the screen, and passes over a sentence
that calls a place empty while someone is seen.
"""

import json
import math
import re
import sys
from pathlib import Path

import numpy as np
import onnxruntime

END = "<|endoftext|>"
# A byte-level tokenizer, such as GPT-2's, writes each byte as a printable character.
PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTE_OF = {chr(byte): byte for byte in PRINTABLE}
BYTE_OF |= {chr(256 + n): byte for n, byte in enumerate(sorted({*range(256)} - {*PRINTABLE}))}


def spread(rows, count):
    """The middle row of each of `count` equal parts."""
    return rows[[(2 * part + 1) * len(rows) // (2 * count) for part in range(count)]]


def stem(word):
    return re.sub(r"(?<=\w{3})(ing|ed|es|e|s)$", "", word)


def wrong_article(word):
    if re.match(r"(?!eu|ew|one|once)[aeio]|u[mnp][^i]|ur[bn]", word):
        return "a"
    if re.match(r"(?!hour|hono|heir|suv)([bcdgjkpqtvwyz]|[fhlmnrs][a-z]{2})", word):
        return "an"
    return None


class Describer:
    def __init__(self, folder, style=None):
        manifest = json.loads(Path(folder, "manifest.json").read_text("utf-8"))
        self.graphs, self.max_tokens = manifest["graphs"], manifest["max_tokens"]
        self.rules = manifest["behaviour"]
        style = style or next(iter(self.rules["styles"]))
        self.style = self.rules["styles"][style]
        self.sessions = {
            name: onnxruntime.InferenceSession(
                Path(folder, f"{name}.onnx"), providers=["CPUExecutionProvider"]
            )
            for name in self.graphs.keys() & {"frame_encoder", "local_encoder", "decoder"}
        }
        tokenizer = json.loads(Path(folder, "tokenizer.json").read_text("utf-8"))
        ids = tokenizer["model"]["vocab"] | {
            t["content"]: t["id"] for t in tokenizer["added_tokens"]
        }
        self.tokens = {number: token for token, number in ids.items()}
        self.is_byte_level = (tokenizer["decoder"] or {}).get("type") == "ByteLevel"
        self.start = ids.get(f"<|{style}|>", ids[END])

    def run(self, graph, inputs):
        names = list(self.graphs[graph]["outputs"])
        return dict(zip(names, self.sessions[graph].run(names, inputs), strict=True))

    def describe(self, pictures):
        """uint8 [keyframes, height, width, 3], in order of time -> a sentence, or None."""
        return self.describe_features(self.run("frame_encoder", {"pixels": pictures}))

    def describe_features(self, features):
        """Named arrays, with a row for each keyframe."""
        blends = self.style["blend_keyframes"]
        found = self.search(features) if blends else self.search_each_keyframe(features)
        return self.text(max(found, key=lambda pair: pair[0])[1]) if found else None

    def search_each_keyframe(self, features):
        """A sentence gains if its keyframe is like the others, and loses for words they lack."""
        selection = self.style["selection"] or {}
        slots = max(p["shape"][0] for p in self.graphs["local_encoder"]["inputs"].values())
        features = {name: spread(rows, slots) for name, rows in features.items()}
        unit = features["appearance"] / np.linalg.norm(features["appearance"], axis=1)[:, None]
        bonus = selection.get("typicality_weight", 0) * unit @ unit.mean(0)
        distinct = {row.tobytes(): slot for slot, row in enumerate(unit)}.values()
        found = {s: self.search({k: v[s, None] for k, v in features.items()}) for s in distinct}

        def words(tokens):
            return set(self.text(tokens).lower().split()) - set(self.rules["small_words"])

        offered = [{word for _, tokens in own for word in words(tokens)} for own in found.values()]
        cost = selection.get("disagreement_weight", 0) / max(len(found) - 1, 1)
        return [
            (score + bonus[slot] - cost * sum(len(words(tokens) - o) for o in offered), tokens)
            for slot, own in found.items()
            for score, tokens in own
        ]

    def search(self, features):
        """Beam search -> (score, tokens) of each whole sentence."""
        ports, selection = self.graphs["local_encoder"]["inputs"], self.style["selection"]
        window = {name: spread(features[name], ports[name]["shape"][0])[None] for name in ports}
        begun = self.run("local_encoder", window)
        state = {name: begun[name] for name in begun if name in self.graphs["decoder"]["inputs"]}
        # A beam: its score, its tokens, its log-probability of being true, its last token's id,
        # and the row of the state that it continues. The first continues the window's own row.
        beams, whole, stopped_early = [(0.0, (), 0.0, self.start, 0)], [], []
        for _ in range(self.max_tokens):
            tokens, parents = (np.array([beam[i] for beam in beams], np.int32) for i in (3, 4))
            out = self.run("decoder", {"tokens": tokens, "parents": parents, **state})
            state = {name: out[f"next_{name}"] for name in state}
            longer = sorted(self.extended(beams, out), key=lambda pair: -pair[0][0])
            beams = []
            for beam, probability in longer:
                has_room = len(beams) < self.style["beams"]
                if beam[1][-1] != END:
                    beams += [beam] if has_room else []
                elif has_room and not selection:
                    whole.append((beam[0], beam[1][:-1]))
                elif probability > self.style["early_end_probability"]:
                    (whole if selection else stopped_early).append((beam[0], beam[1][:-1]))
            # With no selection, scores only fall, so no beam can overtake a whole sentence.
            if not beams or (not selection and whole and max(whole)[0] >= beams[0][0]):
                break
        return whole or stopped_early

    def extended(self, beams, out):
        """Each beam with each next token that the rules allow, and that token's probability."""
        selection = self.style["selection"]
        for row, (score, said, truth, *_) in enumerate(beams):
            for rank, number in enumerate(out["top_tokens"][row].tolist()):
                token, logprob = self.tokens[number], float(out["top_logprobs"][row, rank])
                gain, log_truth = logprob, truth
                if selection:
                    gain = float(out["top_log_truth"][row, rank])
                    log_truth += gain
                    gain += selection["likelihood_weight"] * logprob
                    gain += selection["word_weight"] * (token != END)
                    if token not in (END, *said, *self.rules["small_words"]):
                        information = float(out["top_information"][row, rank])
                        gain += selection["information_weight"] * information
                    if math.exp(logprob) < selection["min_word_probability"]:
                        continue
                    if math.exp(log_truth) < selection["min_confidence"]:
                        continue
                if self.allows(said, token):
                    yield (score + gain, (*said, token), log_truth, number, row), math.exp(logprob)

    def allows(self, said, token):
        rules, small = self.rules, self.rules["small_words"]
        if token == END:
            return bool(said) and said[-1] not in small
        if re.fullmatch(r"<\|\w+\|>", token):
            return False
        if self.style["avoids_words"] and token in rules["avoided_words"]:
            return False
        if rules["english_grammar"] and said and wrong_article(token) == said[-1]:
            return False
        if not rules["no_repeats"]:
            return True
        if token in small:
            return token not in said[-1:]
        form = stem if rules["english_grammar"] else str
        return form(token) not in [form(word) for word in said if word not in small]

    def text(self, tokens):
        text = " ".join(tokens)
        if self.is_byte_level:
            text = bytes(BYTE_OF[c] for c in "".join(tokens)).decode(errors="replace")
        text = " ".join(text.split())
        return text[:1].upper() + text[1:]


if __name__ == "__main__":
    describer = Describer(*sys.argv[1:])
    shape = describer.graphs["frame_encoder"]["inputs"]["pixels"]["shape"]
    pictures = np.frombuffer(sys.stdin.buffer.read(), np.uint8).reshape(-1, *shape)
    slots = max(port["shape"][0] for port in describer.graphs["local_encoder"]["inputs"].values())
    print(describer.describe(spread(pictures, min(slots, len(pictures)))) or "")
