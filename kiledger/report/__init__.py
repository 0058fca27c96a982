"""An audit as one HTML page, to attach to a review."""
