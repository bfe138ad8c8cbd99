import dask
import pytest


@pytest.fixture(autouse=True)
def in_this_thread():
    """Unless a test asks for a cluster. Tiny units are patches, which workers wouldn't see."""
    with dask.config.set(scheduler="synchronous"):
        yield
