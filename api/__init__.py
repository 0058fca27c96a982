"""The server: JSON routes, pages, and the worker process behind them."""
