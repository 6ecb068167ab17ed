"""Stands in for a helper under `functools.cache` while a function runs.

It tells each item of the files that the helper read, also when the answer was remembered.
"""

from collections.abc import Callable
from functools import lru_cache, update_wrapper
from types import MethodType
from typing import Any

from prepare.recipes.items.used_files import Recorder, current_recorder

_MOST_WATCHED = 16  # Of a helper's answers, which the function might change.


class Memo:
    def __init__(self, original: Any, watch: Callable[[str, object], None]) -> None:
        """`watch` is told of each answer that the function must not change."""
        update_wrapper(self, original.__wrapped__)
        self._function, self._watch = original.__wrapped__, watch
        self._remembered = lru_cache(**original.cache_parameters())(self._answer)
        self.cache_info, self.cache_clear = (
            self._remembered.cache_info,
            self._remembered.cache_clear,
        )

    def _answer(self, /, *arguments: Any, **keywords: Any) -> tuple[object, dict[str, Any]]:
        if not (outer := current_recorder()):
            return self._function(*arguments, **keywords), {}
        recorder = Recorder(outer.states)
        try:
            answer = recorder.run(self._function, *arguments, **keywords)
        finally:
            outer.used |= (used := recorder.lasting())
        if self.cache_info().misses <= _MOST_WATCHED:
            self._watch(f"the answer of {self._function.__name__}()", answer)
        return answer, used

    def __call__(self, /, *arguments: Any, **keywords: Any) -> object:
        answer, used = self._remembered(*arguments, **keywords)
        if used and (recorder := current_recorder()):
            recorder.used |= used
        return answer

    def __get__(self, instance: object, owner: type | None = None) -> object:
        return self if instance is None else MethodType(self, instance)
