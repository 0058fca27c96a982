"""Signed events: what each type says, who may sign it, and its entry in the log."""
