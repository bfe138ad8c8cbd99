"""What can be wrong with an array's file."""


class FileFormatError(OSError, ValueError):
    """A file is truncated, damaged, foreign, or from a newer release.

    It is both an `OSError` and a `ValueError`. The message names the cause and, for a damaged
    block, that block's region.

    Examples
    --------
    >>> np.save("other.npy", np.arange(3))
    >>> try:
    ...     ca.load("other.npy")
    ... except ca.FileFormatError as error:
    ...     print(error)
    other.npy is not a compressed-array file
    """


class DamagedBlockError(FileFormatError):
    """Block `index` can't be read. The caller knows its region, and words the message."""

    def __init__(self, index: int, cause: str) -> None:
        super().__init__(f"block {index}: {cause}")
        self.index, self.cause = index, cause
