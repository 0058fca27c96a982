"""A ledger as one machine holds it: set-up, opening, restore and rebuild."""
