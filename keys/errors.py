"""What can go wrong with a key or a signature. Callers add which file or field it was in."""


class FormatError(ValueError):
    """The bytes are not a key, envelope or note at all."""


class SignatureError(ValueError):
    """The data is well formed, but the expected key did not sign it."""


class UnknownKeyError(SignatureError):
    """The note carries no signature that even claims to be from the expected key."""


class PassphraseError(FormatError):
    """The key file is encrypted, and the passphrase is missing or wrong."""
