"""`python -m pawl.worker FOLDER` reads FOLDER/request.json and appends to FOLDER/events.jsonl."""

import errno
import json
import logging
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from pawl import ranks
from pawl.components.registry import Registry
from pawl.errors import PawlError
from pawl.processes import exit_with_parent
from pawl.store import atomic
from pawl.store.disk import is_full
from pawl.worker import node
from pawl.worker.events import EVENTS, FAILURE, Event, Failed
from pawl.worker.execute import execute
from pawl.worker.jobs import Request
from pawl.worker.resources import Placement


def main(folder: Path) -> None:
    logging.basicConfig(format="%(levelname)s %(message)s")
    with _reported(folder):
        request = json.loads((folder / "request.json").read_bytes())
        placement = Placement.model_validate(request["placement"])
        os.chdir(placement.folder or Path())
        if placement.visible_gpus is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = placement.visible_gpus
        if (number := node.claim(folder, placement)) is None:
            return
        if placement.nodes * placement.ranks_per_node == 1:
            _work(folder, request)
        else:
            node.run_ranks(folder, placement, number, partial(_work_as_rank, folder, request, placement))


def _work(folder: Path, request: Any) -> None:
    with Path(os.devnull if ranks.rank() else folder / EVENTS).open("a", encoding="utf-8", buffering=1) as events:

        def emit(event: Event) -> None:
            events.write(event.model_dump_json() + "\n")

        registry = Registry(map(Path, request["plugins"]))
        emit(execute(Request.model_validate(request, context=registry).job, emit))


def _work_as_rank(folder: Path, request: Any, placement: Placement, rank: int) -> None:
    with _reported(folder):
        node.join(folder, placement, rank)
        _work(folder, request)
        with suppress(RuntimeError):
            ranks.gather(None)  # None may leave before the first has told of the end.


@contextmanager
def _reported(folder: Path) -> Iterator[None]:
    try:
        try:
            yield
        except Exception as error:
            if is_full(error):
                raise  # There may be no room for a report.
            traceback.print_exc()
            if ranks.lost_contact(error):
                os._exit(node.LOST_CONTACT)
            reason = str(error) if isinstance(error, PawlError) else f"{type(error).__name__}: {error}"
            atomic.write_text(folder / FAILURE, Failed(reason=reason).model_dump_json())
            os._exit(1)
    except Exception as error:
        if is_full(error):
            os._exit(errno.ENOSPC)
        raise


if __name__ == "__main__":
    with suppress(PermissionError):  # It leads a session, and so its group.
        os.setpgid(0, 0)  # A launcher may not have given it a group of its own to end.
    exit_with_parent()
    main(Path(sys.argv[1]).absolute())
