PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO := build/demo

.PHONY: demo test lint bench modelnet40 clean

demo: $(VENV)/.run
	test -f $(DEMO)/modelnet40_train.txt || $(BIN)/dsprep sample modelnet40 $(DEMO)
	$(BIN)/dsprep modelnet40 $(DEMO) --format hdf5
	$(BIN)/dsprep preview $(DEMO)/modelnet40_train_dl0.02.h5 -o $(DEMO)/preview.png

test: lint
	$(BIN)/pytest

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.bench
	$(BIN)/python scripts/bench_modelnet40.py $(ARGS)

# make modelnet40 [DL=0.02] [SOURCE=folder-or-zip] [OUT=folder] [ARGS="--format hdf5"]
modelnet40: $(VENV)/.run
	$(BIN)/dsprep modelnet40 $(call option,--dl=,DL) $(call option,--out=,OUT) $(ARGS) $(call option,-- ,SOURCE)

# A variable's text as one shell word, whatever it holds; nothing if it is unset.
option = $(if $(value $(2)),$(1)'$(subst ','\'',$(value $(2)))')
unexport DL OUT SOURCE

clean:
	rm -rf build dist

$(VENV)/.run: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: $(VENV)/.run
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@
