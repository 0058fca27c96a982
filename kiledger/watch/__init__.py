"""Checking a live server against its own log: the live audit, the monitor and the mirror.

`live_audit` runs the audit. `questions` says what to ask, `expectations` what the answer should be, and `differences`
how the two differ.
"""
