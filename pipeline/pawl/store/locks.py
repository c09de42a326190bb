"""A lock ends with its process, so one that is free shows that its owner has finished or died."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from filelock import BaseFileLock, Timeout


@contextmanager
def if_free(lock: BaseFileLock) -> Iterator[bool]:
    """Holds the lock unless someone else does, and says whether it was free."""
    with ExitStack() as stack:
        free = False
        with suppress(Timeout):
            free = bool(stack.enter_context(lock.acquire(blocking=False)))
        yield free
