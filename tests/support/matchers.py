"""Lockstep's matcher and llguidance's over one vocabulary, and `jsonschema` as the judge of what they allow."""

import ctypes
import functools
import json
from decimal import Decimal
from fractions import Fraction

import jsonschema
import llguidance
import numpy as np
import regress

SCHEMA, OBJECT, REGEX, CHOICE, RULES = range(5)


class RefusedError(Exception):
    pass


class Vocabulary:
    """A tokenizer of the shared library's. It also has what llguidance asks of one."""

    def __init__(self, library, path, size):
        self.library, self.handle, self.error = ctypes.CDLL(str(library)), ctypes.c_void_p(), (ctypes.c_char * 512)()
        self.call("tokenizer_open", str(path).encode(), ctypes.byref(self.handle))
        self.library.ls_tokenizer_piece.restype = ctypes.c_void_p
        self.library.ls_tokenizer_is_end.restype = ctypes.c_bool
        self.pieces = [self._piece(token) for token in range(size)]
        self.ends = [token for token in range(size) if self.library.ls_tokenizer_is_end(self.handle, token)]
        self.words = (size + 31) // 32

        self.eos_token_id, self.bos_token_id = self.ends[0], None
        self.special_token_ids = [token for token, piece in enumerate(self.pieces) if not piece]
        self.tokens = [piece or b"<%d>" % token for token, piece in enumerate(self.pieces)]

    def call(self, name, *arguments):
        if getattr(self.library, "ls_" + name)(*arguments, self.error):
            raise RefusedError(self.error.value.decode(errors="replace"))

    def _piece(self, token):
        length = ctypes.c_size_t()
        return ctypes.string_at(self.library.ls_tokenizer_piece(self.handle, token, ctypes.byref(length)), length.value)

    def __call__(self, text):
        data = text.encode() if isinstance(text, str) else text
        tokens, count = ctypes.POINTER(ctypes.c_int32)(), ctypes.c_size_t()
        length = ctypes.c_size_t(len(data))
        self.call("tokenizer_encode", self.handle, data, length, 0, ctypes.byref(tokens), ctypes.byref(count))
        ids = tokens[: count.value]
        self.library.ls_free(tokens)
        return ids

    @functools.cached_property
    def peer(self):
        return llguidance.LLTokenizer(llguidance.TokenizerWrapper(self))


class Grammar:
    def __init__(self, vocabulary, source, kind=SCHEMA):
        self.vocabulary, self.handle = vocabulary, ctypes.c_void_p()
        data = (source if isinstance(source, str) else json.dumps(source)).encode()
        length = ctypes.c_size_t(len(data))
        vocabulary.call("grammar_open", vocabulary.handle, kind, data, length, ctypes.byref(self.handle))

    def __del__(self):
        self.vocabulary.library.ls_grammar_close(self.handle)

    def accepts(self, text):
        matcher = Matcher(self)
        return all(map(matcher.accept, [*self.vocabulary(text), self.vocabulary.ends[0]]))

    def sample(self, chance, most=300):
        """A text by way of random tokens from the masks, or None if it gets too long. It leans to what ends things."""
        vocabulary, matcher, text = self.vocabulary, Matcher(self), b""
        closing = [token for mark in '"]},"' for token in vocabulary(mark)]
        for _ in range(most):
            bits = matcher.mask()
            assert bits.any(), f"a dead end after {text!r}"
            likely = [token for token in closing + vocabulary.ends[:1] if bits[token]]
            token = int(chance.choice(likely if likely and chance.random() < 0.4 else np.flatnonzero(bits)))
            assert matcher.accept(token), f"the mask has {vocabulary.pieces[token]!r} after {text!r}"
            if token in vocabulary.ends:
                return text.decode()
            text += vocabulary.pieces[token]
        return None


class Matcher:
    """`fill` writes `words` and does nothing else, so that it can be timed."""

    def __init__(self, grammar):
        self.grammar, self.library, self.handle = grammar, grammar.vocabulary.library, ctypes.c_void_p()
        grammar.vocabulary.call("matcher_open", grammar.handle, ctypes.byref(self.handle))
        self.words = np.ones(grammar.vocabulary.words, np.uint32)
        place = ctypes.c_void_p(self.words.ctypes.data), ctypes.c_size_t(len(self.words))
        self.fill = functools.partial(self.library.ls_matcher_mask, self.handle, *place, None)

    def __del__(self):
        self.library.ls_matcher_close(self.handle)

    def mask(self):
        assert not self.fill()
        return np.unpackbits(self.words.view(np.uint8), bitorder="little").view(bool)

    def accept(self, token):
        return not self.library.ls_matcher_accept(self.handle, token, None)


class PeerMatcher(Matcher):
    def __init__(self, vocabulary, source, kind=SCHEMA):
        grammar = {"json_schema": source} if kind == SCHEMA else {"lark_grammar": f"start: /{source}/"}
        self.peer = llguidance.LLMatcher(vocabulary.peer, json.dumps({"grammars": [grammar]}), log_level=0)
        if self.peer.is_error():
            raise RefusedError(self.peer.get_error())
        self.words = np.ones(vocabulary.words, np.uint32)
        self.fill = functools.partial(self.peer.unsafe_compute_mask_ptr, self.words.ctypes.data, self.words.nbytes)

    def __del__(self):
        pass

    def accept(self, token):
        return self.peer.consume_token(token)


# ---- The judge. By itself, jsonschema reads patterns in Python's dialect and divides in binary ----


@functools.cache
def _regex(pattern):
    try:
        return regress.Regex(pattern, "u")
    except regress.RegressError:
        return regress.Regex(pattern)


def _pattern(validator, pattern, value, _):
    if validator.is_type(value, "string") and not _regex(pattern).find(value):
        yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")


def _multiple(validator, divisor, value, _):
    if validator.is_type(value, "number") and Fraction(Decimal(getattr(value, "text", value))) % Fraction(str(divisor)):
        yield jsonschema.ValidationError(f"{value} is no multiple of {divisor}")


class _Real(float):
    def __init__(self, text):
        self.text = text


def _members(pairs):
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key comes twice")
    return dict(pairs)


@functools.cache
def _judge(draft):
    return jsonschema.validators.extend(draft, {"pattern": _pattern, "multipleOf": _multiple})


def fault_in(text, schema):
    """Why the text is not an instance of the schema, or None."""
    judge = _judge(jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator))
    try:
        value = json.loads(text, object_pairs_hook=_members, parse_float=_Real)
    except ValueError as error:
        return str(error)
    errors = judge(schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER).iter_errors(value)
    return next((error.message for error in errors), None)
