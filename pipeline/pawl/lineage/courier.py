"""Delivers an outbox on a thread of its own, so that training never waits for MLflow."""

import logging
import time
from concurrent.futures import Future, wait
from queue import SimpleQueue
from threading import Thread

from tenacity import Retrying, retry_if_result, wait_fixed

from pawl.lineage.entries import Entry
from pawl.lineage.outbox import Outbox

warn = logging.getLogger(__name__).warning
PATIENCE_SECONDS = 30
"""A release, and the end of a run, wait until an outage has lasted so long."""
HASTE_SECONDS = 10
"""A run that was interrupted waits no longer, even for an upload."""


class Courier:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._rounds: SimpleQueue[Future[bool] | None] = SimpleQueue()
        self._round: Future[bool] | None = None
        self._down_since: float | None = None
        Thread(target=self._work, daemon=True).start()  # An executor's thread would hold up the exit.

    def send(self, entry: Entry) -> None:
        self._outbox.put(entry)
        self.nudge()

    def nudge(self) -> Future[bool]:
        """A round that has yet to start will see all that was sent so far."""
        if self._round is None or self._round.running() or self._round.done():
            self._round = Future()
            self._rounds.put(self._round)
        return self._round

    def caught_up(self) -> bool:
        return Retrying(
            retry=retry_if_result(lambda delivered: not delivered),
            stop=lambda _: time.monotonic() - (self._down_since or 0) >= PATIENCE_SECONDS,
            wait=wait_fixed(1),
            retry_error_callback=lambda _: False,
        )(lambda: self.nudge().result())

    def close(self, in_haste: bool) -> None:
        self._outbox.set_aside.clear()
        if in_haste:
            wait([self.nudge()], HASTE_SECONDS)
        else:
            self.caught_up()
        self._rounds.put(None)
        if self._outbox.waiting():
            warn("MLflow lacks part of this run. The next `pawl run` in this workspace delivers it.")
        self._outbox.close()

    def _work(self) -> None:
        while current := self._rounds.get():
            current.set_running_or_notify_cancel()
            try:
                current.set_result(self._deliver())
            except Exception as error:
                current.set_exception(error)

    def _deliver(self) -> bool:
        if (reason := self._outbox.deliver()) is None:
            self._down_since = None
        elif self._down_since is None:
            self._down_since = time.monotonic()
            warn("MLflow is out of reach. The run goes on, and its record waits in the workspace. %s", reason)
        return reason is None
