"""Grammars against `jsonschema`, an ECMAScript engine and llguidance, on seeded random schemas and patterns."""

import json
import random

import numpy as np
import pytest
import tiny_gguf
from matchers import REGEX, Grammar, Matcher, PeerMatcher, RefusedError, Vocabulary, fault_in
from program import PROGRAM
from regress import Regex

KEYS = ["a", "b", "ab", "é"]
STRINGS = [*KEYS, "", "ba", "abb", "1", 'a"\n', "2024-02-29"]
NUMBERS = [0, 1, 2, 3, 10, -1, -12, 0.5, 2.25, -0.1]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
FORMATS = ["date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uri", "uri-reference"]
FORMATS += ["uri-template", "uuid", "json-pointer", "relative-json-pointer"]


def random_value(chance, depth=2):
    kind = chance.randrange(5 if depth else 3)
    if kind == 3:
        return [random_value(chance, depth - 1) for _ in range(chance.randrange(3))]
    if kind == 4:
        return {key: random_value(chance, depth - 1) for key in chance.sample(KEYS, chance.randrange(3))}
    return chance.choice([[None, True, False], NUMBERS, STRINGS][kind])


def random_pattern(chance, depth=3):
    if not depth or chance.random() < 0.2:
        return chance.choice(["a", "b", "é", "ab", "[ab]", "[^a]", "[0-9]", "1", '"', r"\n"])
    a, b = random_pattern(chance, depth - 1), random_pattern(chance, depth - 1)
    return chance.choice([a + b, a + b, f"({a}|{b})", f"({a})*", f"({a})+", f"({a})?", f"({a}){{2,3}}"])


def random_schema(chance, depth=3):
    def inner():
        return random_schema(chance, depth - 1) if chance.random() < 0.85 else chance.random() < 0.5

    def some():
        return [inner() for _ in range(chance.randint(1, 3))]

    def keys():
        return chance.sample(KEYS, chance.randint(1, 2))

    def pattern():
        return chance.choice(["", "^"]) + random_pattern(chance, 2) + chance.choice(["", "$"])

    leaves = [
        lambda: {"type": chance.sample(TYPES, chance.randint(1, 3))},
        lambda: {"enum": [random_value(chance, 1) for _ in range(chance.randint(1, 5))]},
        lambda: {chance.choice(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]): chance.choice(NUMBERS)},
        lambda: {"multipleOf": chance.choice([1, 3, 0.25])},
        lambda: {chance.choice(["min", "max"]) + chance.choice(["Length", "Items", "Properties"]): chance.randrange(4)},
        lambda: {"pattern": pattern()},
        lambda: {"required": keys()},
        lambda: {"dependentRequired": {key: keys() for key in keys()}},
    ]
    branches = [
        lambda: {chance.choice(["allOf", "anyOf", "oneOf", "oneOf", "prefixItems"]): some()},
        lambda: {chance.choice(["not", "items", "additionalProperties", "propertyNames"]): inner()},
        lambda: {"properties": {key: inner() for key in keys()}},
        lambda: {"patternProperties": {chance.choice(["^a", "b", "^[ab]$"]): inner()}},
        lambda: {"if": inner(), chance.choice(["then", "else"]): inner()},
        lambda: {"dependentSchemas": {chance.choice(KEYS): inner()}},
        lambda: {"items": {"$ref": "#"}},
    ]
    makers = chance.choices(leaves + branches * 2 if depth else leaves, k=chance.randint(1, 3))
    return {name: value for make in makers for name, value in make().items()}


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    """Every byte, and stretches of JSON that start and end anywhere, even within a character."""
    chance = random.Random(0)
    text = json.dumps([random_value(chance) for _ in range(500)], ensure_ascii=False).encode()
    pieces = sorted({text[at : at + chance.randint(2, 7)] for at in chance.sample(range(len(text) - 7), 1000)})
    keys, _ = tiny_gguf.scripted(pieces)
    path = tiny_gguf.write(tmp_path_factory.mktemp("vocabulary") / "tiny.gguf", keys, {})
    return Vocabulary(next(PROGRAM.parent.glob("liblockstep.[sd][oy]*")), path, len(keys["tokenizer.ggml.tokens"]))


def test_no_schema_allows_an_invalid_instance(vocabulary):
    enforced = written = valid = accepted = 0
    for seed in range(500):
        chance = random.Random(seed)
        schema = random_schema(chance)
        try:
            grammar = Grammar(vocabulary, schema)
        except RefusedError:
            continue
        enforced += 1
        for text in filter(None, (grammar.sample(chance, 60) for _ in range(8))):
            assert not fault_in(text, schema), (schema, text)
            written += 1
        for text in (json.dumps(random_value(chance), ensure_ascii=False) for _ in range(12)):
            fault, passes = fault_in(text, schema), grammar.accepts(text)
            assert not (fault and passes), (schema, text)
            valid, accepted = valid + (not fault), accepted + passes
    assert enforced > 350 and written > 6 * enforced
    assert accepted > 0.95 * valid  # the others have their keys in another order, or were narrowed away


@pytest.mark.parametrize("name", FORMATS)
def test_formats(vocabulary, name):
    schema, chance = {"type": "string", "format": name}, random.Random(0)
    grammar = Grammar(vocabulary, schema)
    texts = list(filter(None, (grammar.sample(chance) for _ in range(40))))
    assert len(texts) > 10 and fault_in(r'"\\ {"', schema)
    assert not [text for text in texts if fault_in(text, schema)]


def test_patterns_match_as_in_ecmascript(vocabulary):
    chance = random.Random(0)
    extras = [r"\s", r"\S", r"\w+", r"\D", ".", "^", "$", r"\u00e9", r"\p{L}", r"[\w-]", r"[^\s\d]", r"a+?"]
    for _ in range(150):
        pattern = chance.choice(extras) + random_pattern(chance, 1) + chance.choice([*extras, "|b$"])
        grammar, judge = Grammar(vocabulary, {"pattern": pattern}), Regex(pattern, "u")
        for text in ("".join(chance.choices('aab1é" \n\u2028\u00a0-', k=chance.randrange(5))) for _ in range(40)):
            assert grammar.accepts(json.dumps(text)) == bool(judge.find(text)), (pattern, text)


def test_masks_are_those_of_llguidance(vocabulary):
    """Where one text is forced, llguidance allows only its usual token, and so those masks are left out."""
    chance, compared = random.Random(0), 0
    for _ in range(250):
        pattern = random_pattern(chance)
        ours, theirs = Matcher(Grammar(vocabulary, pattern, REGEX)), PeerMatcher(vocabulary, pattern, REGEX)
        for _ in range(8):
            got, want = np.flatnonzero(ours.mask()), np.flatnonzero(theirs.mask())
            if len(want) > 1:
                assert got.tolist() == want.tolist(), pattern
                compared += 1
            if (token := int(chance.choice(want))) in vocabulary.ends:
                break
            assert ours.accept(token) and theirs.accept(token)
    assert compared > 500
