import pytest

pytest.register_assert_rewrite("fuzz.fuzzing", "fuzz.version_cases")
