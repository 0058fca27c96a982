"""The transparency log: its tree, checkpoints, tiles, receipts and exports. It knows no manifest."""
