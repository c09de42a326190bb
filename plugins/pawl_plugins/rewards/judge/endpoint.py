"""A judge behind an OpenAI-compatible endpoint. No message quotes a response, which may echo the key or the text."""

import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import httpx
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from pawl import Grade, StageError
from pawl_plugins.rewards.judge.questions import CUT_OFF, TOO_LONG, Question, Respondent, messages
from pawl_plugins.servers import client_for

FAILURES_IN_A_ROW = 32
"""So many are an outage, however long the batch is."""
LONGEST_WAIT = 60
_BACK_OFF = wait_random_exponential(max=LONGEST_WAIT)
_OVERFLOW = re.compile(r"context.(?:length|size|window)|too long|too many tokens", re.IGNORECASE)
_NEXT_MOVE = {
    401: "Check the key, whose environment variable `key_env` names.",
    403: "Check that the key, whose environment variable `key_env` names, may use this model.",
    404: "Check `model`, and that `url` is the base of the API, which usually ends in /v1.",
}


@contextmanager
def endpoint(
    url: str, key: str | None, body: Mapping[str, Any], timeout: float, retries: int, concurrency: int
) -> Iterator[Respondent]:
    client = client_for(url, key, timeout=timeout, limits=httpx.Limits(max_connections=concurrency))
    retrying = Retrying(
        retry=retry_if_exception(_may_pass), stop=stop_after_attempt(retries + 1), wait=_wait, reraise=True
    )

    def post(question: Question) -> httpx.Response:
        return client.post("chat/completions", json={**body, "messages": messages(question)}).raise_for_status()

    def ask_one(question: Question) -> str | Grade:
        try:
            return _answer(retrying(post, question))
        except httpx.HTTPStatusError as error:
            return _rejection(url, error.response, body)
        except httpx.ReadTimeout:
            return Grade(None, "timed_out", f"the endpoint gave no answer in {timeout:g} s")
        except httpx.RequestError as error:
            return Grade(None, "crashed", f"the request to the endpoint ended in {type(error).__name__}")

    def ask(questions: Sequence[Question]) -> list[str | Grade]:
        pool = ThreadPoolExecutor(concurrency)
        try:
            return list(_unless_down(url, pool.map(ask_one, questions), len(questions)))
        finally:
            pool.shutdown(cancel_futures=True)

    with client:
        yield Respondent(ask)


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.status_code == httpx.codes.TOO_MANY_REQUESTS or error.response.is_server_error
    return isinstance(error, httpx.TransportError) and not isinstance(error, httpx.ReadTimeout)


def _wait(state: RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    asked = error.response.headers.get("Retry-After", "") if isinstance(error, httpx.HTTPStatusError) else ""
    return min(int(asked), LONGEST_WAIT) if asked.isdecimal() else _BACK_OFF(state)


def _answer(response: httpx.Response) -> str | Grade:
    try:
        choice = response.json()["choices"][0]
        return CUT_OFF if choice.get("finish_reason") == "length" else str(choice["message"].get("content") or "")
    except (ValueError, LookupError, TypeError, AttributeError):
        return Grade(None, "crashed", "the endpoint's response is not a chat completion")


def _rejection(url: str, response: httpx.Response, body: Mapping[str, Any]) -> Grade:
    status = response.status_code
    if status in _NEXT_MOVE:
        raise StageError(f"The judge at {url} answered HTTP {status}. {_NEXT_MOVE[status]}") from None
    if status == 413 or (status in (400, 422) and _OVERFLOW.search(response.text)):
        return TOO_LONG
    blamed = [field for field in body if field != "model" and field in response.text]
    advice = f" and named `{blamed[0]}`, which `request` can change" if blamed else ""
    return Grade(None, "crashed", f"the endpoint answered HTTP {status}{advice}")


def _unless_down(url: str, answers: Iterator[str | Grade], total: int) -> Iterator[str | Grade]:
    """Scores are cached for good, so an outage must not become any."""
    failed = in_a_row = 0
    for answer in answers:
        if isinstance(answer, Grade) and answer.status in ("timed_out", "crashed"):
            failed, in_a_row = failed + 1, in_a_row + 1
            if failed * 2 > total or in_a_row == FAILURES_IN_A_ROW:
                raise StageError(
                    f"The judge at {url} failed {failed} of {total} requests, the last because {answer.reason}. "
                    "Check the server, or lower `concurrency` or raise `timeout`, and run again."
                )
        else:
            in_a_row = 0
        yield answer
