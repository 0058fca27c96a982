"""Ed25519 keys and the two signature formats built on them: DSSE envelopes and signed notes."""
