"""The one tokeniser, which training and serving share."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from topslot.features.kinds.text import words
from topslot.features.text import join, polynomial_hashes


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Men's RED-shoes, (size 42)!", "mens red shoes size 42"),
        ("Men\u2019s\u00a0RED\u2014shoes", "mens red shoes"),
        ("Caf\u00e9 CAFE\u0301", "cafe cafe"),
        ("Crêpes İzmir Łódź Smørrebrød Đà Nẵng йод", "crepes izmir lodz smorrebrod da nang йод"),
        ("\uff35\uff33\uff22 Stra\u00dfe \ufb01t", "usb strasse fit"),
        ("soft\u00adware \u2764\ufe0f ОБУВЬ", "software обувь"),
        ("हिन्दी किताब", "हिन्दी किताब"),
        ("红色鞋", "红 色 鞋 红色 色鞋"),
        ("iPhone手机、ｹｰｽ", "iphone 手 机 手机 ケ ー ス ケー ース"),
    ],
)
def test_words_by_hand(text, expected):
    assert words(text).values.tolist() == polynomial_hashes(join(expected.split())).tolist()


def test_a_text_without_words_is_missing():
    assert words(join(["", "?!", None, "a"])).missing().tolist() == [True, True, True, False]


@given(st.lists(st.text(st.characters(max_codepoint=127)) | st.text(), min_size=1, max_size=4))
def test_a_text_has_the_same_words_whatever_comes_with_it(texts):
    alone = [words(join([text])).values.tolist() for text in texts]
    together = words(join(texts))
    assert together.sizes.tolist() == list(map(len, alone))
    assert together.values.tolist() == [word for own in alone for word in own]
