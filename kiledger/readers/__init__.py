"""Readers of manifests, run pages and catalogues, in the forms in which people save them."""
