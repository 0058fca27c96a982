import pytest

pytest.register_assert_rewrite("tests.upstream.trace_checks")
