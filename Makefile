PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test lint

demo: $(INSTALLED)
	$(BIN)/jaxmt run --config demo --workdir runs/demo
	@head -n 3 runs/demo/synthetic-data/test.en
	@for pair in en-qaa en-qab; do \
		head -n 3 runs/demo/synthetic-data/test.en | $(BIN)/jaxmt translate --model runs/demo/model --pair $$pair || exit 1; \
	done

test: $(INSTALLED)
	$(BIN)/pytest -q --numprocesses 2 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(INSTALLED): pyproject.toml setup.py .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@
