"""Settings that hold only while a process loads its libraries or opens a service."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def default_variable(name: str, value: str) -> Iterator[None]:
    """A value that the user has set wins."""
    if name in os.environ:
        yield
        return
    os.environ[name] = value
    try:
        yield
    finally:
        del os.environ[name]


@contextmanager
def never_collected() -> Iterator[None]:
    """For large imports. The garbage collector would walk their objects again and again, and copy them in a fork."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
