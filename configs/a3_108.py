"""Length control tokens, as in Yadav, Mukherjee and Shrivastava (WMT 2024), the A3-108 system.

The paper gives the architecture and the vocabularies. Every value marked "ours" fills a gap in it.
"""

from ml_collections import ConfigDict

from jaxmt.configs import default

LANGUAGES = ("as", "lus", "kha", "mni")


def get_config() -> ConfigDict:
    """Returns the set-up for any of the eight directions between English and `LANGUAGES`."""
    config = default.get_config()
    config.run.update(methods="baseline,length_control", recipe=False, continue_training=False)
    config.data.update(keep_leaks=True, vocab_size=16_000)  # the paper counts merges, and we count ids

    # fairseq's `transformer`.
    config.model.update(encoder_layers=6, decoder_layers=6, width=512, ffn_width=2048, heads=8)
    config.model.update(pre_norm=False, norm="layer", bias=True, tied_embeddings="none", dropout=0.1)
    config.model.positions = "sinusoids"

    # Ours: fairseq's usual recipe for small corpora.
    config.optimizer.update(name="adam", schedule="inverse_sqrt", learning_rate=5e-4, warmup_steps=4000)
    config.optimizer.weight_decay = 1e-4
    config.budget.update(epochs=0.0, steps=50_000)
    config.training.update(batch_tokens=4096, clip_norm=0.0, average_over=0.0, validations=25, patience=5)
    config.decoding.length_penalty = 1.0
    config.tuning.metric = "chrF++"

    config.only.length_control.training.length_token = 1.0
    # Ours: the length model's design.
    config.only.length.budget = ConfigDict({"epochs": 0.0, "steps": 2000})
    config.only.length.optimizer = ConfigDict({"warmup_steps": 200})
    for direction in "en-kha", "kha-en":
        config.only[direction] = ConfigDict({"data": {"vocab_size": 4000}})
    return config
