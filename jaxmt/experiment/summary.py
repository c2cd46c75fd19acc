"""The end of a run: its results, its translations, its report, and the scores that it prints."""

import itertools
from pathlib import Path
from typing import Any

from data_pipeline.outputs import create_directory, move_path, write_lines
from jaxmt.console import say
from jaxmt.evaluation.report import write_report
from jaxmt.experiment import results
from jaxmt.experiment.experiment import Experiment, read_output
from jaxmt.experiment.validation import describe_copy_failure
from jaxmt.storage import write_json


def report_results(experiment: Experiment, workdir: Path) -> None:
    """Writes `results.json`, `translations/` and `report.html` to `workdir`, and prints the scores."""
    _write_translations(experiment, workdir / "translations")
    found = results.collect(experiment)
    warnings = [
        _describe_copy_failure(pair, direction)
        for pair, direction in found["directions"].items()
        if direction["copy_source"]["unbeaten_in"]
    ]
    found["notes"] = [*found["notes"], *warnings]
    write_json(workdir / "results.json", found)
    ratios = {
        str(direction): results.corpus_ratios(experiment, direction) for direction in experiment.directions
    }
    write_report(workdir / "report.html", found, ratios)
    for pair, direction in found["directions"].items():
        _print_scores(pair, direction)
    for warning in warnings:
        say(warning, style="bold")


def _write_translations(experiment: Experiment, directory: Path) -> None:
    """Writes each chosen system's output. A file that no stage wrote, such as a post-edit, is renamed."""
    create_directory(directory)
    for direction in experiment.directions:
        stage = experiment.best(direction).output
        assert stage, "a direction that was asked for has an output"
        path = directory / f"{direction}.txt"
        if path.exists() and not _is_stage_output(path, experiment.stages.directory):
            candidates = (directory / f"{direction}.edited-{number}.txt" for number in itertools.count(1))
            backup = next(candidate for candidate in candidates if not candidate.exists())
            move_path(path, backup)
            say(f"{path} is not a system's output, so it is kept as {backup}.")
        write_lines(path, read_output(stage))


def _is_stage_output(path: Path, stages_directory: Path) -> bool:
    content = path.read_bytes()
    return any(output.read_bytes() == content for output in stages_directory.glob("translate-*/output.txt"))


def _describe_copy_failure(pair: str, direction: dict[str, Any]) -> str:
    metric = direction["copy_source"]["unbeaten_in"]
    score = direction["systems"][direction["chosen"]]["scores"][metric]["score"]
    copy_score = direction["copy_source"]["scores"][metric]["score"]
    lines = f"{direction['lines']:,} {direction['split']} lines"
    return describe_copy_failure(pair, metric, score, copy_score, lines)


def _print_scores(pair: str, direction: dict[str, Any]) -> None:
    say(
        f"\n{pair}, on {direction['lines']:,} {direction['split']} lines; chosen on "
        f"{direction['valid_lines']:,} of {direction['valid_total_lines']:,} valid lines:",
        style="bold",
    )
    say(f"  {'copy the source':<19}{_format_scores(direction['copy_source'])}")
    for name, system in direction["systems"].items():
        verdict = "chosen" if name == direction["chosen"] else system["verdict"]
        suffix = "" if verdict == "oracle" else " on valid"
        say(f"  {name:<19}{_format_scores(system)}  ({verdict}{suffix})")
    if unseen := direction["unseen"]:
        say(f"  {'not in train':<19}{_format_scores(unseen)}  (the chosen, on {unseen['lines']:,} lines)")


def _format_scores(system: dict[str, Any]) -> str:
    return "  ".join(f"{name} {system['scores'][name]['score']:6.2f}" for name in ("BLEU", "chrF", "chrF++"))
