"""Translating too few lines to amortise the compilation of every search program."""

import dataclasses

import jax

from jaxmt.backend.selection import Backend
from jaxmt.bundle import Bundle
from jaxmt.experiment.validation import Valid
from jaxmt.translator import Translator

_BATCH_ROWS = 8
_MAX_SHORT_JOB_LINES = 500


class ShortJobTranslator(Translator):
    """A translator that compiles one search program for each width, whatever the number of lines.

    On a CPU, `Translator` compiles up to six: three batch sizes, each with and without repetition blocking.
    The translations are the same. Accelerators already use few programs, so nothing changes on them.
    """

    def __init__(self, bundle: Bundle, precision: str = "auto", device: str = "auto") -> None:
        super().__init__(bundle, precision, device)
        if self._backend.is_cpu:
            self._backend = _limit_programs(self._backend)


def choose_translator_class(valid: Valid, max_lines: int | None) -> type[Translator]:
    """Returns the class that validates on `max_lines` lines of `valid` sooner, compilation included."""
    line_count = max_lines or sum(map(len, valid.values()))
    return ShortJobTranslator if line_count <= _MAX_SHORT_JOB_LINES else Translator


def _limit_programs(backend: Backend) -> Backend:
    policy = dataclasses.replace(
        backend.policy,
        max_search_rows=_BATCH_ROWS,
        full_batch_width=backend.policy.min_search_width,
        shrinks_search_batches=False,
        shares_guarded_search=True,
    )
    # Each further CPU device would compile its own copy of every program, on the same cores.
    device = next(device for device in backend.devices if device.process_index == jax.process_index())
    return dataclasses.replace(backend, devices=(device,), policy=policy)
