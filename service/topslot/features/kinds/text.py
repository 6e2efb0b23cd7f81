"""Free text, as a bag of words. This is the one tokeniser: training calls it too.

Case, punctuation, Unicode form and the accents of Latin letters make no difference. Scripts that are written without
spaces, such as Chinese and Japanese, give each character and each two neighbouring characters as a word.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from topslot.features.kinds import FeatureKind, categorical
from topslot.features.parsed import Parsed
from topslot.features.schema import Feature
from topslot.features.text import SEPARATOR, join, polynomial_hashes

_BYTES_A_TOKEN = 4  # words are longer, but Chinese gives two tokens for every three bytes
_CHARACTERS_EXPANDED = 1_500_000  # when counting tokens. More takes longer, and is near the default limit as it is.

# Stored versions hold the hashes of words, so these rules are part of their format.
_APOSTROPHES = "'\u2019\u02bc`"  # dropped, so that "men's" is "mens"
_UNSPACED = re.compile(  # Thai and Lao, kana, and Han characters
    "[\u0e00-\u0eff\u3005\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af]+"
)
_PLAIN_LETTERS = {"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "\u0131": "i"}  # Unicode cannot take these apart
_MOST_MARKS = 32
_RUN_OF_MARKS = re.compile(rf"(?:[^\w\s\0-\x7f]|[\uff9e\uff9f]){{{_MOST_MARKS},}}+")  # symbols too, which are no words
_IN_ASCII = bytes(ord(c.lower() if c.isalnum() or c == SEPARATOR else " ") for c in map(chr, range(128))).ljust(256)


@cache
def _in_a_word(character: str) -> str:
    """Letters, digits and their marks stay. Invisible characters and loose accents go, and all else parts words."""
    category, base = unicodedata.category(character), unicodedata.normalize("NFD", character)[0]
    if (
        character in _APOSTROPHES
        or category == "Cf"
        or "\ufe00" <= character <= "\ufe0f"
        or "\u0300" <= base <= "\u036f"
    ):
        return ""
    if category[0] == "L" and (base.isascii() or base in _PLAIN_LETTERS):  # shoppers often type without accents
        return _PLAIN_LETTERS.get(base, base)
    return character if category[0] in "LNM" or character == SEPARATOR else " "


def _characters_and_neighbours(run: re.Match[str]) -> str:
    characters = run[0]
    return " ".join(["", *characters, *map(str.__add__, characters, characters[1:], strict=False), ""])


def _compatible(text: str) -> str:
    """NFKC. It sorts a run of combining marks in quadratic time, so one that is longer than any script needs is cut."""
    return unicodedata.normalize("NFKC", _RUN_OF_MARKS.sub(lambda run: run[0][:_MOST_MARKS], text))


def normalise(joined: str) -> str:
    """Texts with SEPARATOR between them, reduced to words and spaces."""
    if joined.isascii():
        return joined.encode().translate(_IN_ASCII, b"'`").decode()
    folded = unicodedata.normalize("NFKC", _compatible(joined).casefold())
    spaced = folded.translate({ord(character): _in_a_word(character) for character in set(folded)})
    return _UNSPACED.sub(_characters_and_neighbours, spaced)


def words(joined: str) -> Parsed:
    """The hashes of each text's words. The texts come joined, so that this takes a few array operations."""
    text = normalise(joined)
    hashes = polynomial_hashes(text.replace(" ", SEPARATOR))  # each space or separator begins a piece, maybe empty
    data = np.frombuffer((SEPARATOR + text).encode(), np.uint8)
    first_pieces = np.flatnonzero(data[data <= ord(" ")] == 0)
    kept = hashes != 0
    sizes = np.add.reduceat(kept, first_pieces, dtype=np.int64)
    kept[first_pieces[sizes == 0]] = True  # a text with no words keeps an empty piece, which stands for missing
    return Parsed(hashes[kept], np.maximum(sizes, 1))


def parse(features: Sequence[Feature], columns: Sequence[Any]) -> list[Parsed]:
    return [words(join(column)) for column in columns]


def _tokens(column: Any) -> int:
    text = join(column)
    if not text.isascii():  # one character may stand for eighteen
        text = _compatible(text[:_CHARACTERS_EXPANDED]) + text[_CHARACTERS_EXPANDED:]
    return len(text.encode(errors="surrogatepass")) // _BYTES_A_TOKEN


KIND = FeatureKind("bag", lambda _: categorical.Category, parse, _tokens)
