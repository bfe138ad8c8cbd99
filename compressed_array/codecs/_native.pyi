"""The extension that setup.py builds from native/; see native/batch.h."""

from typing import Any

ffi: Any
lib: Any
