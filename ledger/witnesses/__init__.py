"""Witnesses: the C2SP policy file that names them, their quorum on a checkpoint, and their protocol."""
