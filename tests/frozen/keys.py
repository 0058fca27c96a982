"""The keys of the frozen ledgers. They are derived from fixed words, so they protect nothing and need no file."""

import hashlib

from keys.ed25519 import PrivateKey


def derived_key(number):
    """0 is the log key, and 1 the admin's."""
    return PrivateKey(hashlib.sha256(b"frozen test key %d" % number).digest())
