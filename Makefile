PYTHON ?= python3
PROFILE ?= paper
WEIGHTS ?= replica
WEIGHTS_DIR ?=
DEVICE ?= auto
SCHEDULER ?=
REPOSITORY ?= $(if $(GITHUB_REPOSITORY),$(GITHUB_SERVER_URL)/$(GITHUB_REPOSITORY))
# The quick profile starts from an empty store. Otherwise results go to the user's, so that a long run resumes.
STORE ?= $(if $(filter quick,$(PROFILE)),_build/store)

NEEDED := $(shell cat .python-version)
IS_NEW_ENOUGH := import sys; print(sys.version_info >= tuple(map(int, "$(NEEDED)".split("."))))
BIN := .venv/bin
SOURCE := _build/source
# These have parameters of their own, and one scale.
FIXED := notebooks/by_hand.ipynb notebooks/audit.ipynb
CHAPTERS := $(filter-out $(FIXED),$(sort $(wildcard notebooks/*.ipynb)))
SMALL := _build/small
SMALL_SCALE := -r tasks interpbench-97-replica,docstring-replica,interpbench-45-replica \
	-r store "$(CURDIR)/$(SMALL)/store" -r tables_dir "$(CURDIR)/$(SMALL)/tables"
PLACE := -r device "$(DEVICE)" -r store "$(STORE)" -r scheduler "$(SCHEDULER)"
SCALE := -r tables_dir _build/tables -r profile "$(PROFILE)" -r weights "$(WEIGHTS)" -r weights_dir "$(WEIGHTS_DIR)"
PAPERMILL := $(BIN)/papermill --stderr-file - --no-progress-bar --log-level WARNING

.PHONY: book test lab benchmark

# Nothing of an earlier build is kept, so no page can be stale.
# Readers download the notebooks as they were before papermill, whose injected cell would override their edits.
book: .venv/installed
	rm -rf _build
	mkdir -p $(SOURCE)/notebooks
	cp -R _config.yml _toc.yml book $(SOURCE)
	$(if $(REPOSITORY),sed 's|^\( *\)navbar_persistent:|\1repository_url: "$(REPOSITORY)"\n\1use_repository_button: true\n&|' _config.yml > $(SOURCE)/_config.yml)
	for notebook in $(filter-out %/explore.ipynb,$(CHAPTERS)); do \
		echo "Running $$notebook"; \
		$(PAPERMILL) $$notebook $(SOURCE)/$$notebook $(PLACE) $(SCALE) || exit 1; \
	done
	$(PAPERMILL) notebooks/explore.ipynb $(SOURCE)/notebooks/explore.ipynb $(PLACE) $(SCALE) -p widgets False
	$(PAPERMILL) notebooks/by_hand.ipynb $(SOURCE)/notebooks/by_hand.ipynb $(PLACE)
	$(PAPERMILL) notebooks/audit.ipynb $(SOURCE)/notebooks/audit.ipynb $(PLACE) -r out _build/audit
	$(BIN)/jupyter-book build $(SOURCE) --path-output . --warningiserror --nitpick --keep-going
	cp -R _build/tables _build/html/tables
	cp notebooks/*.ipynb _build/html/_sources/notebooks
	$(BIN)/python -m tests.book.site _build/html

# nbval takes no parameters, so papermill writes copies that have them. They go first, being the longest tests.
# Verification needs stored results, so it gets the shipped ones.
test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	rm -rf $(SMALL) && mkdir -p $(SMALL)
	for notebook in $(filter-out verification.ipynb,$(notdir $(CHAPTERS))); do \
		$(PAPERMILL) --prepare-only notebooks/$$notebook $(SMALL)/$$notebook $(SMALL_SCALE) -r profile quick || exit 1; \
	done
	$(PAPERMILL) --prepare-only notebooks/verification.ipynb $(SMALL)/verification.ipynb $(SMALL_SCALE)
	OMP_NUM_THREADS=1 $(BIN)/pytest $(SMALL) $(FIXED) tests --nbval-lax --nbval-kernel-name recgap --numprocesses 2 --dist loadscope --no-loadscope-reorder

# From the top folder, so that the notebooks' links reach the manual.
lab: .venv/installed
	$(BIN)/jupyter lab --LabApp.default_url=/lab/tree/notebooks --MappingKernelManager.transport_encryption=required

# The comparison of speed goes last: it fails, once its rows are written, if an output is too far from float64.
benchmark: .venv/installed .venv-peer/installed
	$(BIN)/python -m tests.benchmarks.discovery --peer-python .venv-peer/bin/python --out book/results/discovery-speed.csv
	$(BIN)/python -m tests.benchmarks.gpu
	$(BIN)/python -m tests.benchmarks.scale --out book/results/scale.csv
	$(BIN)/python -m tests.benchmarks.interfaces --out book/results/interfaces.csv
	$(BIN)/python -m tests.benchmarks.eap_ig --library .venv-peer/eap-ig --out book/results/eap-ig.csv
	$(BIN)/python -m tests.benchmarks.growth --out book/results/growth.csv
	$(BIN)/python -m tests.benchmarks.positions --out book/results/positions.csv
	$(BIN)/python -m tests.benchmarks.explorer --out book/results/explorer.csv
	$(BIN)/python -m tests.benchmarks.verbs --out book/results/verbs.csv
	$(BIN)/python -m tests.benchmarks.speed --peer-python .venv-peer/bin/python --out book/results/speed.csv

# An environment of another Python cannot be upgraded in place.
.venv/python-$(NEEDED) .venv-peer/python-$(NEEDED):
	$(if $(filter True,$(shell $(PYTHON) -c '$(IS_NEW_ENOUGH)' 2>/dev/null)),,$(error recgap needs Python $(NEEDED), and $(PYTHON) is not that; name one, as in make PYTHON=python$(NEEDED)))
	$(PYTHON) -m venv --clear $(@D)
	touch $@

# torch goes first and alone, so that pip takes the pinned build and no other package chooses one.
.venv/installed: .venv/python-$(NEEDED) pyproject.toml constraints.txt notebooks/kernel.json
	$(BIN)/pip install --quiet -c constraints.txt torch
	$(BIN)/pip install --quiet -c constraints.txt -e ".[test]"
	touch $@

# EAP-IG is not on PyPI. It gets a folder of its own, since it runs on our TransformerLens.
.venv-peer/installed: tests/benchmarks/peer-requirements.txt .venv-peer/python-$(NEEDED)
	.venv-peer/bin/pip install --quiet -c $< torch
	.venv-peer/bin/pip install --quiet -r $<
	.venv-peer/bin/pip install --quiet --no-deps --upgrade --target .venv-peer/eap-ig git+https://github.com/hannamw/EAP-IG@bb51dc24b3ffb93c2ca5ad91ba479fbbf6a46864
	touch $@
