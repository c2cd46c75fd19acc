"""The methods of `samsung`, sized for two CPU cores. The models, vocabulary and optimiser are ours."""

from ml_collections import ConfigDict

from jaxmt.configs import a3_108_cpu, samsung


def get_config() -> ConfigDict:
    """Returns settings that take minutes for a direction, and hold part of the corpus out as monolingual."""
    paper = samsung.get_config()
    config = a3_108_cpu.shrink(paper)
    config.data.mono_share = 0.25
    config.decoding.noisy_channel.k2 = 2  # the search's time is in proportion to this
    config.tuning.update(lines=200, finalists=2, finalist_lines=30)
    config.only.lm.budget = ConfigDict({"epochs": 3.0})
    for direction in samsung.DIRECTIONS:
        config.only[direction] = ConfigDict({"decoding": paper.only[direction].decoding})
    return config
