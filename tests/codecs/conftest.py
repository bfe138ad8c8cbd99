import pytest

from compressed_array.codecs import streams


@pytest.fixture
def each_path():
    """Give a generator that switches to each instruction set in turn."""
    yield lambda: map(streams.use_path, streams.supported_paths())
    streams.use_path(streams.PATH)
