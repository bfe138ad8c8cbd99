"""Streams that are committed with a file's description, though too long to be part of it."""

from collections.abc import Callable
from typing import Any

from .errors import FileFormatError
from .layout import Entry, checksum, named_entry
from .space import Space
from .writer import Writer

Description = dict[str, Any]

_KEY = "attachments"


class Attachments:
    """Reads and changes those that a description lists. The caller serialises calls."""

    def __init__(
        self, name: str, space: Space, writer: Writer, read: Callable[[Entry], bytes]
    ) -> None:
        self._name, self._space, self._writer, self._read = name, space, writer, read

    def entries(self, description: Description) -> list[Entry]:
        end, epoch = self._space.highest_end(), self._space.epoch
        return [named_entry(fields, end, epoch) for fields in description.get(_KEY, ())]

    def streams(self, description: Description) -> list[bytes]:
        entries = self.entries(description)
        streams = list(map(self._read, entries))
        if list(map(checksum, streams)) != [entry.checksum for entry in entries]:
            raise FileFormatError(f"{self._name} is damaged: an attachment fails its checksum")
        return streams

    def changed(
        self, description: Description, kept: int, stream: bytes
    ) -> tuple[Description, list[Entry]]:
        """Return the description with its first `kept` and any `stream`, and those it drops."""
        old = self.entries(description)
        new = [self._writer.append(0, stream, checksum(stream))] if stream else []
        if new or old[kept:]:
            description = description | {_KEY: [entry[1:5] for entry in old[:kept] + new]}
        return description, old[kept:]


def without_attachments(description: Description) -> Description:
    return {key: value for key, value in description.items() if key != _KEY}
