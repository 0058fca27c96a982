"""Ways to damage bytes and JSON documents."""

import copy

from hypothesis import strategies as st

ODD_TEXT = [
    "",
    "\0",
    "\ud800",
    "sha256:" + "0" * 64,
    "9999-12-31T23:59:59.999999999Z",
    "0001-01-01T00:00:00Z",
    "1 s",
    "9" * 400 + " s",
]
ODD_NUMBERS = [0, -1, 0.5, 5e-324, 1e308, -1e308, 2**53 - 1, 2**53, 10**30, float("nan")]
values = st.recursive(
    st.sampled_from([None, True, *ODD_TEXT, *ODD_NUMBERS]) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)
fragments = st.binary(max_size=3) | st.sampled_from(
    [b"\n", b"{", b"[", b'"', b"\\u", b": ", b"*m", b"!!", b"%", b"---\n", b"1e999", b"\xe2\x80\xa8"]
)


def spliced(data, original):
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(original)))
        original = (
            original[:start] + data.draw(fragments) + original[start + data.draw(st.sampled_from([0, 1, 9, 999])) :]
        )
    return original


def slots(container):
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        yield container, key
        if isinstance(value, dict | list):
            yield from slots(value)


def altered(data, document):
    """The document with one member replaced or removed."""
    document = copy.deepcopy(document)
    places = list(slots(document))
    container, key = places[data.draw(st.integers(0, len(places) - 1))]
    if data.draw(st.integers(0, 4)):
        container[key] = data.draw(values)
    else:
        del container[key]
    return document
