"""The sizes of Vaswani et al. (2017), as overrides of the default config."""

BASE = {
    "model.encoder_layers": 6,
    "model.decoder_layers": 6,
    "model.width": 512,
    "model.ffn_width": 2048,
    "model.heads": 8,
}
BIG = BASE | {"model.width": 1024, "model.ffn_width": 4096, "model.heads": 16, "data.vocab_size": 32_000}
