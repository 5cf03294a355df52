# `make bench` links the baseline libraries that it finds. ONEDNN=PREFIX names an installation of oneDNN 3.

.PHONY: bench bench-peers bench-python-peers bench-publish FORCE

BENCH_CASES ?= $(addprefix bench/cases/,headline.txt networks.txt layers.txt int8.txt local.txt elementwise.txt training.txt)
ONEDNN ?= $(firstword $(foreach prefix,build/onednn $(CONDA_PREFIX),$(if $(wildcard $(prefix)/include/dnnl.h),$(prefix))))
BENCH_VENV ?= build/peers-venv
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))) conda)

bench: build/bench
	build/bench $(BENCH_FLAGS) $(BENCH_CASES)

bench-peers:
	$(CONDA) create --yes --prefix $(CURDIR)/build/onednn --override-channels --channel conda-forge 'onednn=3.*=omp*'
	@echo "oneDNN is in build/onednn. For XNNPACK, install Debian's libxnnpack-dev."

$(BENCH_VENV)/bin/pip:
	python3 -m venv $(BENCH_VENV)

bench-python-peers: | $(BENCH_VENV)/bin/pip
	$(BENCH_VENV)/bin/pip install --requirement bench/baselines/python/requirements.txt
	touch $(BENCH_VENV)/peers-installed

# Writes the results page and the chart in docs/ from the output of `make -s bench BENCH_FLAGS=--tsv`.
BENCH_RESULTS ?= build/bench.tsv
bench-publish: | $(BENCH_VENV)/bin/pip
	$(BENCH_VENV)/bin/pip install --quiet --requirement bench/tools/publish-requirements.txt
	$(BENCH_VENV)/bin/python bench/tools/publish.py $(BENCH_RESULTS) docs/benchmark-results.md docs/speed.svg

# Every build looks for OpenMP and the baselines, but updates this file only when the result changes.
build/bench.d/found: FORCE
	@mkdir -p $(@D)
	@CC='$(CC)' ONEDNN='$(abspath $(ONEDNN))' VENV='$(abspath $(BENCH_VENV))' \
	    sh bench/baselines/find_baselines.sh $(@D) $(ARCH) $(CFLAGS) > $@.new
	@cmp -s $@.new $@ || cp $@.new $@

get_probe_result = $(shell sed -n 's/^$(1)=//p' build/bench.d/found)

# Everything except nnk is one object that depends only on the API, so a change to a kernel needs only a relink.
build/bench.d/harness.o: build/bench.d/found $(SUPPORT_SOURCES) $(SUPPORT_HEADERS) \
                         $(wildcard bench/layers/*.[ch] bench/baselines/*.[ch] src/api/*.h)
	$(CC) $(C23) -D_POSIX_C_SOURCE=200809L -Isrc -Ibench -Itests $(call get_probe_result,compile) \
	    bench/layers/*.c $(SUPPORT_SOURCES) $(call get_probe_result,sources) -r -nostdlib -o $@

build/bench: build/bench.d/harness.o build/nnk.o
	$(CC) $(CFLAGS) $^ $(LDFLAGS) $(call get_probe_result,link) -lm -o $@
