# Each target sets up .venv with what it needs. Pick an interpreter with `make PYTHON=python3.12 demo`.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
QUICK := tests/config tests/payloads tests/core/test_monitor.py \
  $(addprefix tests/service/test_,fleet.py link.py metrics.py packets.py state.py) \
  $(addprefix --ignore=tests/payloads/test_,live.py probe.py record.py) -k 'not damaged'
I386 := $(abspath $(VENV))/i386
NEED_NO_TRAINER := tests/config tests/service/test_packets.py $(addprefix tests/core/test_,arrival.py timeline.py) \
  $(addprefix tests/payloads/test_,liveness.py plain.py presets.py quality.py routing.py sparkplug.py times.py)
START_AN_AGENT := tests/deploy/test_gateway_life.py tests/payloads/test_live.py \
  $(addprefix tests/service/test_,live.py reload.py) -k 'not damaged'

.PHONY: demo test test-lowest test-32-bit lint bench configs clean

demo: $(VENV)/has-train
	$(BIN)/kpcamon demo $(ARGS)

test: $(VENV)/has-test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 $(ARGS)

# The agent's quick tests, with the oldest libraries that pyproject.toml allows it put in front of the others.
test-lowest: $(VENV)/has-test $(VENV)/lowest
	PYTHONPATH=$(abspath $(VENV))/lowest $(BIN)/python -m pytest -n auto --maxprocesses 4 $(QUICK) $(ARGS)

# The trainer has no 32-bit build, so the tests that need it stay in this Python and start a 32-bit agent.
test-32-bit: $(VENV)/has-test
	.ci/foreign-agent i386 $(I386)
	KPCAMON_TEST_AGENT=$(I386)/bin/kpcamon-agent $(I386)/bin/python -m pytest $(NEED_NO_TRAINER) $(ARGS)
	KPCAMON_TEST_AGENT=$(I386)/bin/kpcamon-agent $(BIN)/python -m pytest -n auto --maxprocesses 4 $(START_AN_AGENT) $(ARGS)

lint: $(VENV)/has-lint $(VENV)/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

# Remakes the alert rules and the dashboard for Grafana from their sources.
configs: $(VENV)/has-train
	$(BIN)/python scripts/grafana_alerts.py > configs/grafana/provisioning/alerting/kpcamon.yml
	$(BIN)/python -m scripts.grafana_dashboard > configs/grafana/dashboards/kpcamon.json

clean:
	rm -rf $(VENV)

$(VENV)/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

# The tests train their models, and a later onnx would not load with the oldest protobuf.
$(VENV)/lowest: pyproject.toml | $(BIN)/pip
	rm -rf $@
	$(BIN)/python -c 'import tomllib; print(*tomllib.load(open("$<", "rb"))["project"]["dependencies"], sep="\n")' \
	  | sed 's/>=/==/' > $@.txt
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-warn-conflicts --target $@ -r $@.txt 'onnx==1.17'

# Debian and Ubuntu keep ensurepip in a package of its own.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
	  echo "kpcamon needs Python 3.11 or newer, but '$(PYTHON) --version' says: $$($(PYTHON) --version 2>&1)." \
	       "Name another, as in: make PYTHON=python3.12 $(MAKECMDGOALS)" >&2; exit 1; }
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || { \
	  echo "This Python cannot make a virtual environment. On Debian or Ubuntu: sudo apt install python3-venv" >&2; \
	  exit 1; }
	$(PYTHON) -m venv $(VENV)
