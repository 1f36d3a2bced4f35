import math
from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import WORDS

from restht_deploy.bundles.behaviour import Behaviour, Selection, Style
from restht_deploy.inference.check import disagreements
from restht_deploy.inference.search import Rules, search
from restht_deploy.inference.vocabulary import END
from restht_deploy.training.words import word_vocabulary

VOCABULARY = word_vocabulary(WORDS.split())
ID = VOCABULARY.tokenizer.token_to_id
START = "<|brief|>"
SMALL = ("a", "the", "is", "on", "with", "and")


class Chain:
    """A decoder whose next word depends on the last one alone. Words are true unless listed."""

    def __init__(self, probabilities, truth=None):
        self.logprobs = np.log(probabilities + 1e-12)
        self.log_truth = np.zeros(len(VOCABULARY))
        for word, probability in (truth or {}).items():
            self.log_truth[ID(word)] = math.log(probability)

    def run(self, inputs, fetch):
        rows = self.logprobs[inputs["tokens"]]
        tokens = np.argsort(-rows)
        return {
            "top_tokens": tokens,
            "top_logprobs": -np.sort(-rows),
            "top_log_truth": self.log_truth[tokens],
            "top_information": np.ones(tokens.shape),
        }


def table_of(*links):
    table = np.zeros((len(VOCABULARY),) * 2)
    for first, second, probability in links:
        table[ID(first), ID(second)] = probability
    return table


def said(decoder, beams, selection=None, **rules):
    behaviour = Behaviour(styles={"brief": Style(selection=selection)}, **rules)
    rules = Rules(behaviour, "brief", VOCABULARY)
    (found,) = search(decoder, {}, 1, rules, beams, 12, checked=selection is not None)
    return [(VOCABULARY.sentence(sentence.tokens), sentence.confidence) for sentence in found]


def test_a_beam_finds_the_sentence_that_greedy_search_misses():
    links = [(START, "cat", 0.6), (START, "dog", 0.4), ("dog", "runs", 1)]
    links += [("cat", "sits", 0.55), ("cat", "runs", 0.45), ("sits", END, 1), ("runs", END, 1)]
    greedy, wide = (said(Chain(table_of(*links)), beams)[0] for beams in (1, 3))
    assert (greedy[0], wide) == ("Cat sits", ("Dog runs", pytest.approx(math.cbrt(0.4))))


@given(st.permutations(WORDS.split()), st.integers(1, 10))
def test_with_no_rules_any_sentence_can_be_said(words, length):
    chain = [START, *words[:length], END]
    decoder = Chain(table_of(*((first, second, 1) for first, second in pairwise(chain))))
    assert said(decoder, 1)[0][0].lower() == " ".join(words[:length])


@given(st.integers(0, 10**6), st.integers(1, 5))
def test_with_rules_no_sentence_stutters_or_is_unfinished(seed, beams):
    table = np.random.default_rng(seed).dirichlet([0.3] * len(VOCABULARY), len(VOCABULARY))
    table[[ID(word) for word in set(WORDS.split()) - {"cat"}], VOCABULARY.end] += 0.15
    table[:, ID("cat")] += 0.1  # so that the search has a way to an end
    table[ID("cat"), VOCABULARY.end] += 1
    sentences = said(Chain(table), beams, no_repeats=True, small_words=SMALL, avoided_words=["dog"])
    assert sentences
    for text, confidence in sentences:
        words = text.lower().split()
        telling = [word for word in words if word not in SMALL]
        assert text[0].isupper() and confidence > 0
        assert set(words) <= set(WORDS.split()) - {"dog"} and words[-1] not in SMALL
        assert all(a != b for a, b in pairwise(words)) and len(telling) == len(set(telling))


@pytest.mark.parametrize(
    ("truth", "expected"),
    [
        ({"sofa": 0.9}, [("Cat sits on sofa", 0.9)]),
        ({"sofa": 0.5}, [("Cat sits", 1)]),  # the clause is dropped
        ({"cat": 0.4, "dog": 0.8}, [("Dog sits on sofa", 0.8)]),  # the likelier word is passed over
        ({"cat": 0.2, "dog": 0.2}, []),
    ],
)
def test_the_check_decides_how_much_is_said(truth, expected):
    links = [(START, "cat", 0.7), (START, "dog", 0.3), ("cat", "sits", 1), ("dog", "sits", 1)]
    links += [("sits", "on", 0.9), ("sits", END, 0.1), ("on", "sofa", 1), ("sofa", END, 1)]
    selection = Selection(information_weight=0.3, likelihood_weight=0.1, min_confidence=0.3)
    found = said(Chain(table_of(*links), truth), 3, selection, small_words=SMALL)[:1]
    assert found == [(text, pytest.approx(confidence)) for text, confidence in expected]


def test_english_grammar_are_kept_to_their_words_only_when_asked():
    words = ["a", "an", "empty", "umbrella", "cat", "horse", "hour", "uniform"]
    vocabulary = word_vocabulary(words)

    def allowed(english_grammar):
        behaviour = Behaviour(styles={"brief": Style()}, english_grammar=english_grammar)
        rules, pairs = Rules(behaviour, "brief", vocabulary), product(words[:2], words[2:])
        encoded = {" ".join(pair): vocabulary.encode(" ".join(pair)) for pair in pairs}
        return {text for text, (first, second) in encoded.items() if rules.allow((first,), second)}

    assert len(allowed(False)) == 12
    assert allowed(False) - allowed(True) == {"a empty", "a umbrella", "an cat", "an horse"}


def test_with_english_grammar_another_form_of_a_word_is_a_repeat():
    vocabulary = word_vocabulary(["smiling", "man", "smiles", "sits"])
    behaviour = Behaviour(styles={"brief": Style()}, english_grammar=True, no_repeats=True)
    rules, begun = Rules(behaviour, "brief", vocabulary), tuple(vocabulary.encode("smiling man"))
    assert [rules.allow(begun, word) for word in vocabulary.encode("smiles sits")] == [False, True]


def test_a_word_counts_against_a_sentence_as_often_as_other_keyframes_lack_it():
    keyframes = [["A red cat", "A cat"], ["The cat sits"], ["A red dog"]]
    assert disagreements(keyframes, SMALL) == [[1, 0.5], [1.5], [1.5]]
    assert disagreements(keyframes[:1], SMALL) == [[0, 0]]
