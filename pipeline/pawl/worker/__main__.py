"""`python -m pawl.worker FOLDER` reads FOLDER/request.json and appends to FOLDER/events.jsonl."""

import errno
import json
import logging
import os
import sys
import traceback
from pathlib import Path

from pawl.components.registry import Registry
from pawl.errors import PawlError
from pawl.processes import exit_with_parent
from pawl.store.disk import is_full
from pawl.worker.events import Event, Failed
from pawl.worker.execute import execute
from pawl.worker.jobs import Request


def main(folder: Path) -> None:
    logging.basicConfig(format="%(levelname)s %(message)s")
    with (folder / "events.jsonl").open("a", encoding="utf-8", buffering=1) as events:

        def emit(event: Event) -> None:
            events.write(event.model_dump_json() + "\n")

        try:
            request = json.loads((folder / "request.json").read_bytes())
            registry = Registry(map(Path, request["plugins"]))
            emit(execute(Request.model_validate(request, context=registry).job, emit))
        except Exception as error:
            if is_full(error):
                os._exit(errno.ENOSPC)  # There may be no room for an event.
            traceback.print_exc()
            emit(Failed(reason=str(error) if isinstance(error, PawlError) else f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    exit_with_parent()
    main(Path(sys.argv[1]))
