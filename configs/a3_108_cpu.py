"""The methods of `a3_108`, sized for two CPU cores. The model, vocabulary and optimiser are ours."""

from ml_collections import ConfigDict

from jaxmt.configs import a3_108, default


def get_config() -> ConfigDict:
    """Returns settings that take minutes for a direction."""
    config = shrink(a3_108.get_config())
    config.data.vocab_size = 4000
    config.only.length_control.training.length_token = 1.0
    config.only.length.budget.epochs = 2.0
    return config


def shrink(paper: ConfigDict) -> ConfigDict:
    """Keeps a paper's methods, data preparation and decoding, around a tiny model that trains briefly."""
    config = default.get_config()
    for section in "run", "data", "mixing", "decoding", "tuning":
        config[section] = paper[section]
    config.data.vocab_size = 2000
    config.model.update(encoder_layers=2, decoder_layers=2, width=128, ffn_width=512, dropout=0.05)
    config.model.positions = paper.model.positions
    config.optimizer.learning_rate = 6e-3
    config.budget.epochs = 5.0
    config.training.update(validations=3, valid_lines=200)
    config.tuning.lines = 500
    return config
