import pytest

pytest.register_assert_rewrite("faults.harness", "faults.child")

from faults.harness import channel, earlier_channel, plain_network, waits, wheel  # noqa: E402, F401
