import pytest

from jaxmt import UserError
from jaxmt.config import for_model, get_config_path, load_config


def write_config(tmp_path, change):
    path = tmp_path / "mine.py"
    header = "from jaxmt.configs import default\ndef get_config():\n    config = default.get_config()\n"
    path.write_text(f"{header}    {change}\n    return config\n")
    return path


def test_overrides_win_over_a_file_which_wins_over_the_defaults(tmp_path):
    path = write_config(tmp_path, "config.model.update(width=64, dropout=0.2)")
    config = load_config(path, {"model.dropout": "0", "data.keep_leaks": "true", "budget.steps": "1e3"})
    assert (config.model.width, config.model.heads, config.model.dropout) == (64, 4, 0.0)
    assert (config.data.keep_leaks, config.budget.steps) == (True, 1000)


def test_an_unknown_key_is_refused_in_a_file_and_on_a_loaded_config(tmp_path):
    with pytest.raises(UserError, match="dropuot"):
        load_config(write_config(tmp_path, "config.model.dropuot = 0.3"))
    with pytest.raises(AttributeError):
        load_config().model.dropuot = 0.3


def test_scopes_apply_to_their_models_and_an_override_holds_in_all_of_them():
    def rate(pairs, **overrides):
        return for_model(load_config("samsung", {"data.pairs": pairs, **overrides})).optimizer.learning_rate

    assert (rate("en-mni"), rate("mni-en"), rate("en-mni,en-kha"), rate("en-mni", role="lm")) == (
        9e-5,
        5e-4,
        1e-4,
        5e-4,
    )
    assert rate("en-mni", **{"optimizer.learning_rate": 1}) == 1
    assert rate("en-mni", **{"optimizer.learning_rate": 1, "only.en-mni.optimizer.learning_rate": 2}) == 2


@pytest.mark.parametrize("scope", ["fine-tuning", "back-translation", "en:kha", "en-en", "a-b-c", "ensemble"])
def test_an_invalid_scope_is_refused(scope):
    with pytest.raises(UserError, match="a scope is a direction, or one of"):
        load_config(overrides={f"only.{scope}.model.dropout": 0.2})


def test_the_vocabulary_of_one_pair_follows_the_scope_of_either_direction():
    config = load_config(overrides={"data.pairs": "en-kha,kha-en", "only.kha-en.data.vocab_size": 900})
    assert for_model(config).data.vocab_size == 900


def test_a_built_in_name_is_not_a_path_that_a_work_directory_could_overlap():
    assert get_config_path("demo") is None
    assert get_config_path("demo.py") == "demo.py"
