"""Errors whose message is written for the user: the cause, then the next move."""

from collections.abc import Iterable
from difflib import get_close_matches


class PawlError(Exception):
    """The root of Pawl's own errors. They are shown without a traceback."""


class InputError(PawlError):
    """A fault in the pipeline file, its data or its surroundings, found before any training."""


class DiskFullError(PawlError):
    """It stops the run, whatever `retry` and `on_failure` say."""


class StageError(PawlError):
    """An attempt cannot go on. The head stays on the prior checkpoint."""


class DivergenceError(StageError):
    """In a step of training, it rewinds the stage. Elsewhere it fails the attempt."""

    def __init__(self, symptom: str) -> None:
        super().__init__(f"{symptom}. If the model is in training, lower `lr`.")
        self.symptom = symptom

    def __reduce__(self) -> tuple[type["DivergenceError"], tuple[str]]:
        return type(self), (self.symptom,)


class WorkerKilledError(StageError):
    """The same job may succeed in another worker."""


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """Say that `name` does not exist, and which names do."""
    choices = sorted(set(known))
    if not choices:
        return f'no {what} "{name}". None is defined.'
    (closest,) = get_close_matches(str(name).lower(), choices, n=1, cutoff=0)
    return f'no {what} "{name}". Closest: {closest}. Valid: {", ".join(choices)}.'
