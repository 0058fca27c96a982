"""Readers for the files that people hold."""
