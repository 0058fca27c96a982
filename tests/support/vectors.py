"""Public test vectors, by name."""

import json

from tests.support.shared import DATA

VECTORS = DATA / "vectors"


def load(name):
    return json.loads((VECTORS / name).read_bytes())
