"""Every method, with tiny models, on the built-in synthetic corpus: English into two invented languages."""

from ml_collections import ConfigDict

from jaxmt.configs import all_methods


def get_config() -> ConfigDict:
    """Returns settings that need no data. `jaxmt train` takes half a minute, and `jaxmt run` a few."""
    config = all_methods.get_config()
    config.run.recipe = False
    config.data.update(paths=("builtin:synthetic",), pairs="en-qaa,en-qab", vocab_size=1000, mono_share=0.2)
    config.model.update(encoder_layers=1, decoder_layers=2, width=96, ffn_width=256, dropout=0.0)
    config.budget.update(epochs=0.0, steps=80)
    config.optimizer.learning_rate = 6e-3
    config.training.update(batch_tokens=768, validations=2)
    config.decoding.noisy_channel.update(k2=3, rerank_size=5)
    config.tuning.update(finalists=2, finalist_lines=30)
    config.only.multilingual = ConfigDict({"budget": {"steps": 400}})
    config.only.lm.model = ConfigDict({"decoder_layers": 1})
    config.only.length.model.update(encoder_layers=1, width=64)
    return config
