"""The 13 manifest kinds, their digests, and what a run's manifest says about its measurement."""
