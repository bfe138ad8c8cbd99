"""The extension that setup.py builds from native/; see native/loops.h."""

from typing import Any

ffi: Any
lib: Any
