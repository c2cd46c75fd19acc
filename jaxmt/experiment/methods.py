"""The methods that a run can try, and what each costs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ml_collections import ConfigDict

from data_pipeline.corpus import Direction, parse_directions
from data_pipeline.errors import UserError
from jaxmt.experiment import model_methods, search_methods
from jaxmt.experiment.experiment import Experiment
from jaxmt.experiment.systems import SEARCH_COSTS


class Method(NamedTuple):
    """A method, and what it costs.

    Attributes:
        apply: Tries it.
        share: If it trains: its weight when a timed run's minutes are shared out.
        trains_each_direction: If it trains: whether it has a model for each direction.
        system_count: If it trains: how many systems it evaluates in each direction.
        slowdown: If it only searches, and so cannot fit itself to a budget: its time over beam search's.
        search_programs: If it only searches: how many new kinds of search it compiles.
        overtime: If it only searches: the share of a budget that it is worth overrunning by.
    """

    apply: Callable[[Experiment], None]
    share: float = 0
    trains_each_direction: bool = False
    system_count: int = 1
    slowdown: float = 0
    search_programs: float = 1
    overtime: float = 0


METHODS = {
    "baseline": Method(model_methods.baseline, 4, trains_each_direction=True),
    "multilingual": Method(model_methods.multilingual, 8),
    "fine_tuning": Method(model_methods.fine_tuning, 2.5, trains_each_direction=True),
    "back_translation": Method(model_methods.back_translation, 3, trains_each_direction=True),
    "ensemble": Method(model_methods.ensemble, 8),  # for each further model
    "length_control": Method(model_methods.length_control, 3, system_count=4),
    "language_model": Method(model_methods.language_model, 1, trains_each_direction=True, system_count=0),
    "length_penalty": Method(search_methods.length_penalty, slowdown=1, search_programs=0, overtime=0.03),
    "rerank": Method(search_methods.rerank, slowdown=SEARCH_COSTS["rerank"]),
    "noisy_channel": Method(search_methods.noisy_channel, slowdown=SEARCH_COSTS["noisy-channel"]),
    "mbr": Method(search_methods.mbr, slowdown=SEARCH_COSTS["mbr"]),
    "several_lengths": Method(search_methods.several_lengths, slowdown=22),
}
# The order in which `run.methods=all` admits methods to a budget that is too short for all of them.
BY_PRIORITY = (
    "multilingual",
    "length_penalty",
    "rerank",
    "mbr",
    "back_translation",
    "fine_tuning",
    "language_model",
    "length_control",
    "baseline",
    "ensemble",
    "noisy_channel",
    "several_lengths",
)
_AUTO = ("multilingual", "fine_tuning", "back_translation", "length_penalty", "rerank", "mbr")


def chosen_methods(config: ConfigDict) -> list[str]:
    """`run.methods` as a list, which is refused if it cannot work."""
    has_text = bool(config.data.mono or config.data.mono_share)
    if config.run.methods == "all":
        return [name for name in METHODS if has_text or name != "back_translation"]
    if config.run.methods == "auto":
        asked = parse_directions(config.data.pairs) if config.data.pairs else []
        # Fine-tuning takes back the room that a reverse direction had only as a helper. So does
        # back-translation, which trains on one direction too.
        helped = not any(direction.reversed in asked for direction in asked)
        worthwhile = {"back_translation": has_text, "fine_tuning": helped and not has_text}
        return [name for name in _AUTO if worthwhile.get(name, True)]
    methods = config.run.methods.split(",")
    if methods[0] not in ("baseline", "multilingual"):
        raise UserError(
            f"run.methods must begin with baseline or multilingual, for {methods[0]} to build on."
        )
    if "ensemble" in methods and "multilingual" not in methods[: methods.index("ensemble")]:
        raise UserError("In run.methods, ensemble must come after multilingual, whose training it repeats.")
    if "back_translation" in methods and not has_text:
        raise UserError(
            "Back-translation needs monolingual text. Give --mono LANG=FILE, hold some pairs out with "
            "--config.data.mono_share=0.3, or leave back_translation out of --config.run.methods."
        )
    return methods


def all_directions(directions: Sequence[Direction], methods: Sequence[str]) -> list[Direction]:
    """Those asked for, and their reverses if a method needs them."""
    reverses = [direction.reversed for direction in directions] * bool(
        {*methods} & {*model_methods.USE_THE_REVERSE}
    )
    return list(dict.fromkeys([*directions, *reverses]))
