import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def own_machine_lock(tmp_path_factory):
    """No test asserts a time, so tests that run side by side need not wait for each other's timing."""
    os.environ["CONVLAB_LOCK"] = str(tmp_path_factory.mktemp("lock") / "timing.lock")
