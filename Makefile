PYTHON ?= python3
# Use the machine's uv if there is one; otherwise it is installed into the environment.
UV := $(or $(shell command -v uv),.venv/bin/uv)

.PHONY: setup browser demo test test-quick test-engines test-install lint calibrate bench

# --inexact keeps uv from removing itself.
setup: $(UV)
	$(UV) sync --locked --inexact --quiet

.venv/bin/uv:
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet uv

# The pages are tested in Debian's Chromium.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
APT := $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get -qq
browser:
	command -v chromium && command -v chromedriver || \
		{ $(APT) update && $(APT) install --no-install-recommends chromium chromium-driver; }

demo: setup
	.venv/bin/armwise analyze examples/checkout.toml
	.venv/bin/armwise simulate examples/flights.toml --methods adjusted,mlm,cluster,unit,row

test: setup
	.venv/bin/pytest -n 2

QUICK := $(wildcard tests/*/test_outside_answers.py tests/designs/*/test_outside_answers.py) \
	tests/test_extending.py tests/designs/ab/test_verdict.py tests/designs/ab/test_metrics.py \
	tests/designs/units/test_joins.py tests/spec/test_experiment_file.py
test-quick: setup
	.venv/bin/pytest -n 2 $(QUICK)

# The tests start and stop their own servers, on loopback. Debian is kept from setting up another.
test-engines: $(UV)
	ls /usr/lib/postgresql/*/bin/initdb || command -v initdb || \
		{ $(APT) update && $(APT) install --no-install-recommends postgresql-common && \
		echo "create_main_cluster = false" | $(SUDO) tee -a /etc/postgresql-common/createcluster.conf && \
		$(APT) install --no-install-recommends postgresql; }
	command -v java || { $(APT) update && $(APT) install --no-install-recommends default-jre-headless; }
	$(UV) sync --locked --inexact --quiet --all-extras
	OMP_NUM_THREADS=1 .venv/bin/pytest tests/engines

ROUTES ?= wheel git
PYTHONS ?= $(PYTHON)
test-install: $(UV)
	tests/install/check $(UV) "$(ROUTES)" $(PYTHONS)

lint: setup
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

calibrate: setup
	OPENBLAS_NUM_THREADS=1 PYTHONPATH=tests .venv/bin/python -m support.calibrate

# The peers have an environment of their own, since tea-tasting needs Python 3.12.
PEER_PYTHON ?= 3.12
.venv/peers/installed: benchmarks/speed/peers.txt | $(UV)
	$(UV) venv --quiet --clear --no-project --python $(PEER_PYTHON) $(@D)
	$(UV) pip install --quiet --python $(@D) --requirement $<
	touch $@

bench: setup .venv/peers/installed
	@.venv/bin/python benchmarks/speed/run.py .venv/peers/bin/python $(OPTIONS)
