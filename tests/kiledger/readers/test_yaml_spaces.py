"""White space means what YAML 1.2 says, so that a digest here is KernelIndex's too."""

import pytest

from kiledger.readers.documents import find_documents
from ledger.errors import Unreadable


def spec_of(text):
    ((_, document),) = find_documents(f"kind: K\nspec:\n{text}\n").values
    return document["spec"]


@pytest.mark.parametrize("character", ["\x85", "\u2028", "\u2029"], ids=ascii)
def test_the_line_breaks_of_yaml_1_1_are_content(character):
    word = f"a {character} b{character}"
    text = f"  p: {word}\n  d: \"{word}\"\n  s: '{word}'\n  f: [{word}]\n  l: |-\n    {word}\n  # {character}  x: 1"
    assert spec_of(text) == {"p": word, "d": word, "s": word, "f": [word], "l": word}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('  a: "550"\t# note', "550"),
        ("  a: 550\t# note", 550),
        ("  a:\t550\t", 550),
        ("\t# note\n \t\n  a: 550\n\t", 550),
        ("  a:\n  -\tx", ["x"]),
        ("  a: x\ty", "x\ty"),
        ('  a: "x\ty\\\tz"', "x\ty\tz"),
        ("  a: |\t# note\n    x\t# y\t\n    \t# z", "x\t# y\t\n\t# z\n"),
    ],
    ids=range(8),
)
def test_a_tab_separates_like_a_space_and_is_kept_inside_a_value(text, value):
    assert spec_of(text) == {"a": value}


def test_a_tab_after_a_top_level_key_does_not_make_its_line_prose():
    assert find_documents("kind:\tK\nspec:\t# note\n  a: 1\n").values == [(1, {"kind": "K", "spec": {"a": 1}})]


def test_a_tab_still_does_not_indent():
    with pytest.raises(Unreadable, match=r"line 4: .* indent with spaces"):
        spec_of("  a: 1\n\tb: 2")
