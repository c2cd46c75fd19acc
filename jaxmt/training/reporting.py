"""What a run shows and logs: a progress bar, validation results, JSON Lines and TensorBoard."""

import contextlib
import dataclasses
import json
import time
from pathlib import Path
from typing import Self

from rich import progress as bars

from data_pipeline.outputs import append_bytes, write_bytes
from jaxmt.console import console, say
from jaxmt.training.tensorboard import EventFile

_PLAIN_LINE_SECONDS = 30  # where there is no terminal to draw a bar on


@dataclasses.dataclass(frozen=True)
class Validation:
    """One validation's result.

    Attributes:
        score: What decides the best weights. Higher is better.
        metrics: Figures to show and log, by name.
        samples: Text to show, such as translations.
    """

    score: float
    metrics: dict[str, float]
    samples: list[str]


class Reporter:
    """Writes `log.jsonl` and `tensorboard/` in a folder, going on from `step`."""

    def __init__(self, folder: Path, step: int, spent: float, log_steps: int) -> None:
        self._log, self._log_steps = folder / "log.jsonl", log_steps
        _truncate_log(self._log, step)
        self._board = EventFile(folder / "tensorboard", first_step=step + 1)
        columns = (
            bars.BarColumn(20),
            bars.TaskProgressColumn(),
            bars.TimeRemainingColumn(),
            "{task.description}",
        )
        self._bar = bars.Progress(*columns, console=console, transient=True, speed_estimate_period=600)
        self._task = self._bar.add_task("", total=1)
        self._bar.reset(self._task, completed=spent)  # type: ignore[arg-type]
        self._loss, self._tokens = 0.0, 0
        self._since = self._last_line = time.monotonic()

    def __enter__(self) -> Self:
        if console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if console.is_terminal:
            self._bar.stop()

    def step(self, step: int, spent: float, loss: float, tokens: int, figures: dict[str, float]) -> None:
        """Takes a step's summed loss and token count. Every few steps, logs the mean and `figures`."""
        self._loss, self._tokens = self._loss + loss, self._tokens + tokens
        self._bar.update(self._task, completed=spent)
        if step % self._log_steps and spent < 1:
            return
        now = time.monotonic()
        mean, speed = self._loss / self._tokens, self._tokens / (now - self._since)
        self._loss, self._tokens, self._since = 0.0, 0, now
        self._record("train", step, {"loss": mean, "tokens_per_second": speed, **figures})
        status = f"step {step:,}  epoch {figures['epoch']:.1f}  loss {mean:.3f}  {speed:,.0f} tokens/s"
        self._bar.update(self._task, description=status)
        if not console.is_terminal and now - self._last_line >= _PLAIN_LINE_SECONDS:
            say(f"{spent:4.0%}  {status}  {(self._bar.tasks[0].time_remaining or 0) / 60:.1f} min left")
            self._last_line = now

    def reset_timer(self) -> None:
        """Starts timing the steps from now."""
        self._since = time.monotonic()

    def exclude_seconds(self, seconds: float) -> None:
        """Leaves `seconds`, in which no step ran, out of the training speed."""
        self._since += seconds

    def validation(self, step: int, result: Validation, is_best: bool) -> None:
        """Shows and logs a validation."""
        self._record("valid", step, {"score": result.score, **result.metrics})
        self._board.add_text("valid/samples", "\n\n".join(f"    {line}" for line in result.samples), step)
        figures = "  ".join(f"{name} {value:.2f}" for name, value in result.metrics.items())
        say(f"Validation at step {step:,}: {figures}{'  (best so far)' if is_best else ''}")
        for line in result.samples:
            say(f"    {line}", style="dim")

    def _record(self, kind: str, step: int, figures: dict[str, float]) -> None:
        append_bytes(self._log, f"{json.dumps({'kind': kind, 'step': step, **figures})}\n".encode())
        tags = (f"{kind}/{name.replace(' ', '/').replace(':', '-')}" for name in figures)
        self._board.add_scalars(dict(zip(tags, figures.values(), strict=True)), step)


def _truncate_log(path: Path, last_step: int) -> None:
    """Drops the records that a killed run wrote after its checkpoint at `last_step`, and any damaged one."""
    lines = []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with contextlib.suppress(ValueError, KeyError, TypeError):
            if json.loads(line)["step"] <= last_step:
                lines.append(line + b"\n")
    write_bytes(path, b"".join(lines))
