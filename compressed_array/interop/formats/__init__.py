"""Arrays in other libraries' files, read and written a part at a time."""

from .detection import FORMATS, format_for, format_of
from .reading import open_array, open_dataset
from .writing import export

__all__ = ["FORMATS", "export", "format_for", "format_of", "open_array", "open_dataset"]
