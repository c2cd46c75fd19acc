"""Every setting, with its default. Other configs start from this one and change a few.

Override any of them on the command line, as in `--config.model.dropout=0.3`.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    """Returns the defaults, which suit 20,000 to 50,000 pairs on a CPU."""
    config = ConfigDict()
    config.seed = 0
    # auto, cpu, gpu or tpu; or simulated, which runs a GPU's programs on CPU devices, for testing.
    config.device = "auto"  # All work uses every device of the kind.
    # Operands of matrix products: float32, bfloat16, or auto for bfloat16 where the hardware has it.
    # Weights, the residual stream, sums, softmax and loss are computed in float32 regardless.
    config.precision = "auto"
    config.shard_weights = False  # divide weights and optimiser state among the devices, for big models
    config.fused_attention = True  # train with cuDNN's kernel, where the GPU and the model allow it

    # What `jaxmt train` makes. `jaxmt run` sets these itself.
    config.role = "translation"  # --role: translation, lm (a decoder alone) or length (an encoder alone)
    config.extend = ""  # --extend: a bundle whose vocabulary is used, and whose models the new one joins
    config.init_from = ""  # --init-from: a bundle whose vocabulary, architecture and weights it starts from

    config.data = data = ConfigDict()
    data.paths = ()  # --data: folders, tables or tfds:NAME. docs/input.md has the formats
    data.train = ()  # --train: the same, all of it for training, whatever its names say
    data.valid = ()  # --valid
    data.test = ()  # --test
    data.dictionary = ()  # --dictionary: bilingual word lists, for training only
    data.pairs = ""  # --pairs: directions, such as "en-mni,mni-en"
    data.mono = ()  # --mono: monolingual files, each as "LANG=FILE"
    data.mono_share = 0.0  # this share of the training pairs is taken apart, to stand in for such files
    data.synthetic = ()  # --synthetic: folders that `jaxmt backtranslate` wrote
    data.encoding = "utf-8"  # --encoding
    data.columns = ""  # --columns: a table's headers or column numbers, such as "en=Source,mni=2"
    data.split_seed = 0  # chooses the valid set of a corpus that has none
    data.deduplicate = False  # keep one of each training pair that is repeated exactly
    data.detokenize = False  # attach spaced-off punctuation, in training text and in input
    data.keep_leaks = False  # train on pairs whose sentences occur in valid or test
    data.vocab_size = 4000  # an upper bound, which includes 304 reserved ids and 256 bytes
    data.max_length = 255  # pairs with more pieces on either side are left out, and reported
    data.subword_sampling = 0.0  # the chance that a piece is split in two each time it is seen

    config.mixing = mixing = ConfigDict()
    mixing.temperature = 2.0  # directions are drawn in proportion to size ** (1 / temperature)
    mixing.curriculum = False  # train on one pair of languages at a time, in the order of --pairs
    mixing.real_share = 0.5  # real pairs are repeated to be at least this share beside synthetic ones
    mixing.tag_synthetic = True  # mark back-translated sources
    mixing.lm_share = 0.0  # this share of examples has no source, so that the model is its own LM
    mixing.pretraining = 0.0  # this share of the budget goes first, on restoring masked monolingual text
    mixing.masking = 0.35  # the share of its pieces that is masked

    config.model = model = ConfigDict()
    model.encoder_layers = 3
    model.decoder_layers = 3
    model.width = 256
    model.ffn_width = 1024
    model.heads = 4
    model.pre_norm = True  # normalise each branch's input and a stack's output, or else each residual sum
    model.norm = "rms"  # rms or layer
    model.bias = False  # in linear maps and layer norms
    model.activation = "relu"  # relu or gelu
    # rotary, in self-attention; sinusoids, added to the embeddings; or mixed, with those in the decoder
    # alone. auto is rotary, or mixed for a model with length tokens, whose decoder has to count.
    model.positions = "auto"
    model.tied_embeddings = "all"  # all, decoder (its input and output) or none
    model.dropout = 0.1  # on embeddings and residual branches
    model.attention_dropout = 0.0
    model.activation_dropout = 0.0

    # Training ends when the first of these is spent; 0 is no limit. --minutes, --epochs and --steps
    # replace all three.
    config.budget = budget = ConfigDict()
    budget.minutes = 0.0  # wall-clock time of the whole command, summed over resumes
    budget.epochs = 20.0
    budget.steps = 0

    config.optimizer = optimizer = ConfigDict()
    optimizer.name = "muon"  # muon (with Adam for embeddings, norms and biases) or adam
    optimizer.learning_rate = 3e-3  # the peak
    # After warm-up: linear (flat until 30% of the budget, then down to zero) or inverse_sqrt.
    optimizer.schedule = "linear"
    optimizer.warmup_steps = 0  # 0 warms up over 4% of the budget
    optimizer.weight_decay = 0.1  # decoupled, on the layers' matrices
    optimizer.beta1 = 0.9  # Adam
    optimizer.beta2 = 0.98
    optimizer.epsilon = 1e-8
    optimizer.momentum = 0.95  # Muon
    optimizer.newton_schulz_steps = 3

    config.training = training = ConfigDict()
    training.batch_tokens = 2048  # room for target tokens in one update, over all devices
    training.accumulation = 1  # parts that a batch is cut into, to save memory
    # The share of pairs whose source ends with its target's length. Below 1, the model also runs without.
    training.length_token = 0.0
    training.label_smoothing = 0.1
    training.clip_norm = 1.0  # 0 is no clipping
    training.average_over = 0.05  # the weights kept are an average over about this share of the steps
    training.validations = 5  # evenly spaced over the budget; the last is at its end
    training.valid_lines = 0  # the most lines that a validation translates; 0 is all
    training.patience = 3  # stop after this many validations with no new best; 0 never does
    training.checkpoint_minutes = 5.0
    training.log_steps = 20  # steps that each record of the log is the mean of

    # For validation, and stored in the bundle as its defaults.
    config.decoding = decoding = ConfigDict()
    decoding.beam_size = 5
    # Hypotheses are ranked by log-probability / length ** length_penalty. At 1, small models stop short.
    decoding.length_penalty = 1.5
    decoding.noisy_channel = noisy_channel = ConfigDict()  # in the search, and in reranking
    noisy_channel.channel_weight = 0.3
    noisy_channel.lm_weight = 0.1
    noisy_channel.length_penalty = 0.0  # on a score that is already divided by the length
    noisy_channel.k2 = 10  # next tokens that the channel model scores, for each beam
    noisy_channel.channel_margin = 8.0  # it skips those that would need a greater gain in log-probability
    noisy_channel.rerank_size = 10  # the beam whose hypotheses are reranked
    decoding.mbr = mbr = ConfigDict()
    mbr.samples = 32  # random translations that join the beam's
    mbr.temperature = 0.7
    mbr.top_k = 10
    decoding.sampling = sampling = ConfigDict()
    sampling.temperature = 1.0
    sampling.top_k = 10  # 0 draws from the whole vocabulary

    # For `jaxmt tune`, and for every choice that `jaxmt run` makes. Both read the valid set alone.
    config.tuning = tuning = ConfigDict()
    tuning.grid = "joint"  # joint (penalty and weights together, zero included) or paper
    tuning.metric = "chrF"  # chrF, chrF++ or BLEU
    tuning.lines = 2000  # the most lines used, for each direction
    tuning.finalists = 3  # settings that go from the n-best lists to the real noisy-channel search
    tuning.finalist_lines = 100  # on so many lines

    config.backtranslation = backtranslation = ConfigDict()
    backtranslation.search = "beam"  # beam or sample
    # The most that a synthetic pair may have. Tokens are what spaces separate.
    backtranslation.filters = filters = ConfigDict()
    filters.sentence_length = 140.0  # tokens on either side
    filters.token_length = 40.0  # characters in any token
    filters.characters_per_token = 12.0  # on average, on either side
    filters.token_ratio = 4.0  # of the longer side to the shorter, in tokens
    filters.length_ratio = 6.0  # the same in characters

    config.run = run = ConfigDict()
    # What `jaxmt run` tries, in order, from: baseline, multilingual, fine_tuning, back_translation, ensemble,
    # length_control, language_model, length_penalty, rerank, noisy_channel, mbr, several_lengths.
    # Or "auto", or "all".
    run.methods = "auto"
    # Choose the vocabulary, model, dropout, rate and batch from the corpus and the budget, where they are
    # left at their defaults. Under "auto", also choose which methods there is time for.
    run.recipe = True
    run.ensemble_size = 2
    run.continue_training = True  # back-translation and length control go on from the best model so far

    # Settings for some models only, as config.only.SCOPE.SETTING. The scopes, from weakest to strongest, are
    # a direction such as en-mni (its own model, and its decoding); multilingual (a model of several);
    # lm and length; fine_tuning (one that starts from another); and the `run` method that trains it.
    # A setting given on the command line holds in every scope. One that no model of the command would
    # read is refused there, and allowed in a config.
    config.only = ConfigDict(
        {
            "lm": {"training": {"label_smoothing": 0.0}},
            "length": {
                "model": {"encoder_layers": 2, "width": 128, "ffn_width": 256, "heads": 4},
                "training": {"label_smoothing": 0.0},
                "budget": {"epochs": 5.0},
            },
            "fine_tuning": {"optimizer": {"learning_rate": 1e-3}, "budget": {"epochs": 5.0}},
            "length_control": {"training": {"length_token": 0.5}},
        }
    )
    return config
