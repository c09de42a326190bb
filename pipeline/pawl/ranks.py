"""The processes of one job. All run the same code on the same values, and share out only the work on the model.

In a job of one process, each function here is a plain call.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from pawl.errors import PawlError

T = TypeVar("T")
U = TypeVar("U")
P = ParamSpec("P")
PATIENCE = timedelta(days=7)
"""A rank may wait long for one that samples or saves. One that dies is noticed by other means."""


@dataclass
class _World:
    rank: int = 0
    size: int = 1
    talk: Any = None
    background: Any = None


_world = _World()
_alone = ContextVar("alone", default=False)


def join(rank: int, size: int, device: str, meeting_place: Path) -> None:
    """Called by the worker. Ranks meet through a file, so none needs another's address."""
    import torch.distributed as dist

    store = dist.FileStore(str(meeting_place), size)  # type: ignore[attr-defined]
    store.set_timeout(PATIENCE)
    backend = "nccl" if device == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=PATIENCE)
    _world.rank, _world.size = rank, size
    _world.talk, _world.background = (dist.new_group(backend="gloo", timeout=PATIENCE) for _ in range(2))


def joined() -> bool:
    """Whether this process is part of a job of several ranks."""
    return _world.talk is not None


def rank() -> int:
    return 0 if _alone.get() else _world.rank


def size() -> int:
    return 1 if _alone.get() else _world.size


def gather(value: T, in_background: bool = False) -> list[T]:
    """Each rank's value, on every rank. One other thread than the main one may ask, `in_background`."""
    if size() == 1:
        return [value]
    import torch.distributed as dist

    values: list[Any] = [None] * size()
    dist.all_gather_object(values, value, _world.background if in_background else _world.talk)
    return values


def each(work: Callable[[], T]) -> list[T]:
    """Each rank's result of work that it does by itself. If one raises an error of Pawl's, all do."""
    if size() == 1:
        return [work()]
    result: T | PawlError
    try:
        with _by_itself():
            result = work()
    except PawlError as error:
        result = error
    return unless_failed(gather(result))


def unless_failed(results: Sequence[T | PawlError]) -> list[T]:
    for result in results:
        if isinstance(result, PawlError):
            raise result
    return [result for result in results if not isinstance(result, PawlError)]


def on_first(function: Callable[P, T]) -> Callable[P, T]:
    """Makes a function run on the first rank alone, and give its result to all. For what reads or writes files."""

    @wraps(function)
    def shared(*arguments: P.args, **named: P.kwargs) -> Any:
        first = rank() == 0
        return each(lambda: function(*arguments, **named) if first else None)[0]

    return shared


def share_out(work: Callable[[Sequence[T]], Sequence[U]], items: Sequence[T]) -> list[U]:
    """`work(items)`, which gives one result for each item, with each rank doing a stretch by itself."""
    own = items[len(items) * rank() // size() : len(items) * (rank() + 1) // size()]
    return [result for results in each(lambda: work(own) if own else []) for result in results]


def lost_contact(error: BaseException | None) -> bool:
    """Whether the error is only the sign that another rank, or the way to it, has gone."""
    if error is None or not joined():
        return False
    import torch.distributed as dist

    is_gloos = isinstance(error, RuntimeError) and "/gloo/transport/" in str(error)
    return is_gloos or isinstance(error, dist.DistNetworkError) or lost_contact(error.__cause__)


@contextmanager
def _by_itself() -> Iterator[None]:
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)
