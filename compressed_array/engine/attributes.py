"""`a.attrs`: named values that are saved with an array."""

import copy
from collections.abc import Callable
from typing import Any, Self

from ..outofcore.file.attributes import attributes_to_json


class Attributes(dict[str, Any]):
    """A dict that refuses at once what a file couldn't hold. Its copies are plain dicts."""

    def __init__(
        self, values: Any = (), check_writeable: Callable[[], None] = lambda: None
    ) -> None:
        super().__init__(values)
        self._check_writeable = check_writeable

    def update(self, *given: Any, **named: Any) -> None:
        self._check_writeable()
        attributes_to_json(values := dict(*given, **named))
        super().update(copy.deepcopy(values))

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def __ior__(self, values: Any) -> Self:  # type: ignore[override,misc]
        self.update(values)
        return self

    def setdefault(self, name: str, default: Any = None) -> Any:
        if name not in self:
            self[name] = default
        return self[name]

    def __delitem__(self, name: str) -> None:
        self.pop(name)

    def pop(self, name: str, *default: Any) -> Any:
        self._check_writeable()
        return super().pop(name, *default)

    def popitem(self) -> tuple[str, Any]:
        self._check_writeable()
        return super().popitem()

    def clear(self) -> None:
        self._check_writeable()
        super().clear()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
