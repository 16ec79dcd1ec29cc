PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt --editable

.PHONY: demo quick test lint docs benchmark rivals gpu

demo: .venv/.installed
	$(BIN)/firstspike demo

quick: .venv/.installed-dev
	$(BIN)/python -m pytest --quiet --numprocesses 2 --dist loadfile @tests/quick.txt

test: .venv/.installed-dev
	$(BIN)/python -m pytest --quiet --numprocesses 2 --dist loadfile

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Everything is read anew, since a docstring or a link's target may have changed.
docs: .venv/.installed-dev
	rm -rf site
	$(BIN)/python -m sphinx --quiet --fail-on-warning docs site
	@echo "The manual is in site/index.html"

benchmark: .venv/.installed-dev
	$(BIN)/python -m benchmarks

# SpikingJelly asks for torchvision and torchaudio, which its exact neurons never load.
rivals: .venv/.installed
	$(INSTALL) '.[rivals]'
	$(BIN)/python -m pip install --no-deps 'spikingjelly>=2,<3'
	$(BIN)/python -m benchmarks spikingjelly jaxsnn

gpu: .venv/.installed-dev
	$(BIN)/python -m benchmarks.gpu

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	@# Norse asks for torchvision, which its importer never loads and a CPU build of torch may not match.
	$(BIN)/python -m pip install --no-deps 'norse>=1.1'
	touch $@ .venv/.installed
