"""Manifests, events, the Merkle log and the store that keeps it."""
