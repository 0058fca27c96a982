"""Readers for what benchmark harnesses write. They take text and manifests, and do no I/O."""
