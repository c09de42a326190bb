"""A full disk stops a run. It is not the stage's fault, so it must not use up retries or get the stage passed over."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pawl.errors import DiskFullError

# safetensors, SQLite and NumPy pass on words, and not the number.
_SIGNS = re.compile(
    f"{os.strerror(errno.ENOSPC)}|{os.strerror(errno.EDQUOT)}|database or disk is full"
    r"|Not enough free space to write|\d+ requested and \d+ written"
)


def is_full(error: BaseException | None) -> bool:
    return error is not None and (bool(_SIGNS.search(str(error))) or is_full(error.__context__))


@contextmanager
def explained(workspace: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_full(error):
            raise
        raise DiskFullError(
            f"The disk is full: that of {workspace}, or else that of the temporary folder. Finished stages and "
            "snapshots are safe. Make room, for example with `pawl gc`, and run the same command again."
        ) from None
