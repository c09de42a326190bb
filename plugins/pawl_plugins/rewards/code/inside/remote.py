"""Lets two processes use each other's objects. Plain data is copied; any other object stays, behind a `Proxy`.

A proxy never asks its owner how it compares with plain data. So an object that equals everything gains nothing, and
expected values never leave the tests. Messages are JSON, since reading a pickle runs its author's code.
"""

import builtins
import json
import operator
import os
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from threading import RLock
from typing import Any, NoReturn

_SCALARS = (type(None), bool, int, float, str)
_COLLECTIONS = (list, tuple, set, frozenset, deque, bytes, bytearray)
_MAPPINGS = (dict, Counter, OrderedDict, defaultdict)
_MUTABLE = (list, set, deque, bytearray, *_MAPPINGS)
_TYPES: dict[str, Any] = {kind.__name__: kind for kind in (*_SCALARS, *_COLLECTIONS, *_MAPPINGS, complex)}
_REBUILT_FROM_ARGUMENTS = {
    **dict.fromkeys(("complex", "range", "slice"), "builtins"),
    **dict.fromkeys(("date", "datetime", "time", "timedelta", "timezone"), "datetime"),
    "Decimal": "decimal",
    "Fraction": "fractions",
}


def _plain(value: Any) -> Any:
    """A named tuple as a tuple, and the like."""
    if isinstance(value, type({}.keys()) | type({}.items())):
        return set(value)
    return next((kind(value) for kind in _TYPES.values() if isinstance(value, kind)), value)


_ON_ONE: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (getattr, setattr, iter, next, reversed, len, bool, hash, str, repr, format)},
    **{name: getattr(operator, name) for name in ("call", "getitem", "setitem", "delitem", "index", "neg", "abs")},
    "int": int,
    "float": float,
    "instancecheck": lambda kind, value: isinstance(value, kind),
}
_ON_TWO = {name: getattr(operator, name) for name in ("eq", "lt", "le", "gt", "ge", "add", "sub", "mul", "truediv")}
_OPERATIONS = {**_ON_ONE, **_ON_TWO, "plain": _plain}


class Proxy:
    __slots__ = ("_pawl_number", "_pawl_peer")

    def __init__(self, peer: "Peer", number: int) -> None:
        object.__setattr__(self, "_pawl_peer", peer)
        object.__setattr__(self, "_pawl_number", number)


def _forward(name: str) -> Callable[..., Any]:
    def method(self: Proxy, /, *args: Any, **kwargs: Any) -> Any:
        peer: Peer = object.__getattribute__(self, "_pawl_peer")
        if name in _ON_ONE or type(args[0]) is Proxy:
            return peer.ask(name, self, *args, **kwargs)
        copy = peer.ask("plain", self)
        return NotImplemented if type(copy) is Proxy else _ON_TWO[name](copy, *args)

    return method


for _name in (*_ON_ONE, *_ON_TWO):
    setattr(Proxy, f"__{_name}__", _forward(_name))


class Peer:
    def __init__(self, inbox: int, outbox: int) -> None:
        self._inbox = os.fdopen(inbox, "rb", closefd=False)
        self._outbox = os.fdopen(outbox, "wb", closefd=False)
        self._lent: dict[int, Any] = {}
        self._numbers: dict[int, int] = {}
        self.proxy = cache(lambda number: Proxy(self, number))
        self._turn = RLock()

    def serve(self, root: object) -> NoReturn:
        """`root` is the other side's `proxy(0)`."""
        self._lend(root)
        while True:
            self._answer(*self._receive()[1:])

    def ask(self, operation: str, /, *args: Any, **kwargs: Any) -> Any:
        with self._turn:
            self._send("ask", operation, args, kwargs)
            while (message := self._receive())[0] == "ask":
                self._answer(*message[1:])
        kind, value, changed = message
        for ours, theirs in zip(_mutable(args, kwargs), changed, strict=True):
            if ours != theirs:
                ours.clear()
                (ours.update if isinstance(ours, set | dict) else ours.extend)(theirs)
        if kind == "raised":
            raise _exception(operation, *value)
        return value

    def perform(self, operation: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Do as the other side asks."""
        return operation(*args, **kwargs)

    def _answer(self, operation: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        outcome: tuple[str, Any]
        try:
            outcome = "returned", self.perform(_OPERATIONS[operation], *args, **kwargs)
        except Exception as error:
            outcome = "raised", (type(error), str(error))
        self._send(*outcome, _mutable(args, kwargs))

    def _send(self, *message: Any) -> None:
        line = json.dumps(self._encode(message)).encode()
        sys.stdout.flush()
        with suppress(BrokenPipeError):  # The next read finds that the other side is gone.
            self._outbox.write(line + b"\n")
            self._outbox.flush()

    def _receive(self) -> Any:
        try:
            return self._decode(json.loads(self._inbox.readline()))
        except Exception:
            os._exit(0)  # The other side is gone or talks nonsense. The tests could catch an exception.

    def _lend(self, value: object) -> int:
        number = self._numbers.setdefault(id(value), len(self._lent))
        self._lent[number] = value
        return number

    def _encode(self, value: Any) -> Any:
        kind, name = type(value), type(value).__name__
        if kind in _SCALARS:
            return value
        if kind in _COLLECTIONS:
            return [name, *map(self._encode, value)]
        if kind is defaultdict:
            return [name, self._encode(value.default_factory), self._encode(dict(value))]
        if kind in _MAPPINGS:
            return [name, *map(self._encode, value.items())]
        if _REBUILT_FROM_ARGUMENTS.get(name) == kind.__module__:
            return [name, *map(self._encode, value.__getnewargs__() if kind is complex else value.__reduce__()[1])]
        if kind is Proxy:
            return ["yours", value._pawl_number]
        if kind is type and value in _TYPES.values():
            return ["type", value.__name__]
        if kind is type and issubclass(value, Exception):
            return ["error", *(each.__name__ for each in value.__mro__ if issubclass(each, Exception))]
        return ["mine", self._lend(value)]

    def _decode(self, data: Any) -> Any:
        if type(data) in _SCALARS:
            return data
        name, *parts = data
        match name:
            case "yours":
                return self._lent[parts[0]]
            case "mine":
                return self.proxy(parts[0])
            case "type":
                return _TYPES[parts[0]]
            case "error":
                return _error_class(*parts)
        items = list(map(self._decode, parts))
        if name in _REBUILT_FROM_ARGUMENTS:
            return getattr(import_module(_REBUILT_FROM_ARGUMENTS[name]), name)(*items)
        if name == "defaultdict":
            return defaultdict(*items)
        return _TYPES[name](dict(items) if _TYPES[name] in _MAPPINGS else items)


def _mutable(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """The arguments that a call may change in place, and that are therefore copied back."""
    return [each for each in (*args, *kwargs.values()) if type(each) in _MUTABLE]


@cache
def _error_class(name: str = "Exception", *ancestors: str) -> type[Exception]:
    """The built-in exception of that name, or else an empty class with the same ancestry."""
    known = getattr(builtins, name, None)
    if isinstance(known, type) and issubclass(known, Exception):
        return known
    return type(name, (_error_class(*ancestors),), {})


def _exception(operation: str, kind: type[Exception], text: str) -> Exception:
    """A stray `StopIteration` would end `all(map(solution, cases))` early, and in success."""
    if not issubclass(kind, Exception) or (issubclass(kind, StopIteration) and operation != "next"):
        return RuntimeError(text)
    return kind.__new__(kind, text)  # Some built-in exceptions have an `__init__` that needs more.
