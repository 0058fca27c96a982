"""KernelIndex Ledger from Python: sign and submit, read a history, digest and verify offline, audit an export.

`__init__.pyi` lists the public API, and docs/python.md describes it. Each name is imported when it is first used, so
`import kiledger` is fast and the offline checks load no network code.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
