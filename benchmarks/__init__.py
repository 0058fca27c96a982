"""Benchmarks and the soak test, and the throwaway processes that they and the tests run on."""
