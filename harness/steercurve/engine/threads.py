"""Steering a model that several threads use. Its hooks are the model's, and so act in all of them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from steercurve.core.errors import InputError

_claims: dict[object, object] = {}  # for each model that is being steered, a token of the block that steers it
_enclosing_claims: ContextVar[frozenset[object]] = ContextVar("enclosing_claims", default=frozenset())


@contextmanager
def claiming(model: Any) -> Iterator[None]:
    """Blocks on one model add up. That is meant if one is inside the other, and not if they only overlap in time."""
    key, claim = model.get_input_embeddings(), object()  # a wrapper, such as PEFT's, shares them with its model
    holder = _claims.setdefault(key, claim)
    if holder in _enclosing_claims.get():
        yield
        return
    if holder is not claim:
        raise InputError(
            "another thread or task is steering this model, and the two would add up; "
            "take turns, open one block around both, or give each its own model"
        )
    _enclosing_claims.set(_enclosing_claims.get() | {claim})
    try:
        yield
    finally:
        _enclosing_claims.set(_enclosing_claims.get() - {claim})
        del _claims[key]


class RunningCalls:
    """A context whose end waits for the calls that began in it, so that none is steered only in part."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._count, self._has_ended = 0, False

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._has_ended = True
            self._changed.wait_for(lambda: self._count == 0)

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._changed:
            if self._has_ended:
                raise InputError("this generate is from a steer block that has ended; wait for it inside the block")
            self._count += 1
        try:
            yield
        finally:
            with self._changed:
                self._count -= 1
                self._changed.notify_all()
