"""Back-translation, noisy channel and a multilingual model, as in Roque et al. (WMT 2024), of Samsung.

Every value marked "ours" fills a gap in the paper. It needs monolingual text: give `--mono`.
"""

from ml_collections import ConfigDict

from jaxmt.configs import default

# Learning rate (section 2.5.1), then length penalty, channel weight and LM weight (Table 6). The paper chose
# these three on test. They are a trained model's defaults; `jaxmt run` repeats the paper's grid on valid.
DIRECTIONS = {
    "en-as": (9e-5, 1.5, 0.1, 0.2),
    "as-en": (5e-4, 2.0, 0.6, 0.1),
    "en-lus": (9e-5, 1.0, 0.1, 0.1),
    "lus-en": (5e-4, 0.5, 0.4, 0.1),
    "en-kha": (5e-4, 2.0, 0.1, 0.1),
    "kha-en": (5e-4, 1.5, 0.2, 0.1),
    "en-mni": (9e-5, 1.5, 0.1, 0.1),
    "mni-en": (5e-4, 2.0, 0.3, 0.1),
}


def get_config() -> ConfigDict:
    """Returns the set-up for any of `DIRECTIONS`."""
    config = default.get_config()
    config.decoding.noisy_channel.channel_margin = 1e6  # as in fairseq, no candidate is given up on
    config.run.methods = "baseline,back_translation,language_model,length_penalty,noisy_channel,multilingual"
    config.run.update(recipe=False, continue_training=False)
    config.data.update(keep_leaks=True, deduplicate=True, detokenize=True, vocab_size=32_000)
    config.mixing.update(real_share=0.0, tag_synthetic=False, curriculum=True, temperature=1.0)

    # Transformer big, with Table 3's settings. The paper states 213M parameters; these settings give 209M.
    config.model.update(encoder_layers=6, decoder_layers=6, width=1024, ffn_width=4096, heads=16)
    config.model.update(pre_norm=False, norm="layer", bias=True, dropout=0.3, attention_dropout=0.1)
    config.model.positions = "sinusoids"
    config.optimizer.update(name="adam", schedule="inverse_sqrt", learning_rate=5e-4, warmup_steps=10_000)
    config.optimizer.update(weight_decay=0.0, epsilon=1e-6)
    config.budget.update(epochs=0.0, steps=100_000)
    config.training.update(batch_tokens=8000, clip_norm=0.0, average_over=0.0)
    config.training.update(validations=20, patience=0)  # ours
    config.decoding.length_penalty = 1.0
    config.tuning.update(grid="paper", metric="BLEU")

    base = {"width": 512, "ffn_width": 2048, "heads": 8, "pre_norm": True, "dropout": 0.1}
    config.only.lm.model = ConfigDict(base | {"attention_dropout": 0.0})
    config.only.lm.training.update(batch_tokens=32_000, accumulation=2)  # accumulation is ours, for memory
    config.only.multilingual = ConfigDict(
        {
            "budget": {"steps": 50_000},
            "optimizer": {"learning_rate": 1e-4, "warmup_steps": 5000},
            "training": {"batch_tokens": 51_200, "accumulation": 6},
        }
    )
    for direction, (rate, penalty, channel, lm) in DIRECTIONS.items():
        weights = {"length_penalty": penalty, "channel_weight": channel, "lm_weight": lm}
        config.only[direction] = ConfigDict(
            {
                "data": {"vocab_size": 10_000 if "kha" in direction else 32_000},
                "optimizer": {"learning_rate": rate},
                "decoding": {"noisy_channel": weights},
            }
        )
    return config
