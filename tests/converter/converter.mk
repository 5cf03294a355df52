# The converter's tests. MODELS is a directory with the MLPerf Tiny models.
# NEWEST_PYTHON is a second interpreter, with the converter's dependencies, that repeats the conversions.

.PHONY: test-models test-large-models test-compatibility

MODELS ?= ../shared/models
MODELS_VENV = build/models-venv
LARGE_MODELS = build/models/mobilenetv2.ncnn.bin

# The nnk object of a core, and the commands that link and run a program with it, separated by a semicolon.
model_core_object = build/arm/$(call counted_build,$1,least)/nnk.o
model_core = $(call cc.gcc,$1) -O2 $(call model_core_object,$1) $(call hosted_link,$1);$(call qemu,$1) -kernel

PYTEST = MODELS='$(MODELS)' CC='$(CC)' CXX='$(CXX)' PYTHONPATH=extras CORTEX_M4='$(call model_core,cortex-m4)' \
         CORTEX_M55='$(call model_core,cortex-m55)' NEWEST_PYTHON='$(NEWEST_PYTHON)' \
         $(MODELS_VENV)/bin/pytest -q -rsP -p no:cacheprovider $(PYTEST_FLAGS)
MODEL_CORES = $(if $(shell command -v qemu-system-arm),cortex-m4 cortex-m55)

$(MODELS_VENV)/installed: tests/converter/requirements.txt
	python3 -m venv $(MODELS_VENV)
	$(MODELS_VENV)/bin/pip install --quiet --disable-pip-version-check --no-compile --requirement $<
	@touch $@

test-models: $(MODELS_VENV)/installed build/nnk.o $(foreach core,$(MODEL_CORES),$(call model_core_object,$(core)))
	@$(PYTEST) tests/converter --ignore tests/converter/test_large.py
	@[ -n '$(NEWEST_PYTHON)' ] || echo "*** ONLY ONE PYTHON VERSION TESTED: NEWEST_PYTHON is not set ***"
	@echo "*** ResNet-18 and MobileNetV2 NOT COMPARED: they need PyTorch, and 'make test-large-models' ***"

# The generated code that the C files here and in bench/models include, for clang-tidy.
build/converted/net.c: $(MODELS_VENV)/installed tests/converter/generate_two_models.py $(wildcard extras/nnk_convert/*.*)
	PYTHONPATH=extras $(MODELS_VENV)/bin/python -m nnk_convert $(MODELS)/kws_ref_model.tflite --name net -o $(@D) >/dev/null
	PYTHONPATH=extras $(MODELS_VENV)/bin/python tests/converter/generate_two_models.py $(@D)

$(LARGE_MODELS): bench/models/export.py
	$(MAKE) bench-python-peers
	$(BENCH_VENV)/bin/pip install --quiet --requirement bench/models/requirements.txt
	$(BENCH_VENV)/bin/python $< $(@D)

test-large-models: $(MODELS_VENV)/installed build/nnk.o $(LARGE_MODELS)
	@$(PYTEST) tests/converter/test_large.py

# C that earlier releases generated, with the current headers. It needs only a C compiler.
RELEASED_MODELS = $(patsubst tests/converter/%/net.c,%,$(wildcard tests/converter/v*/*/net.c))

.PRECIOUS: build/compatibility/%.c
build/compatibility/%.c: tests/converter/%/net.c tools/migrate_model.sed
	@mkdir -p $(@D)
	@sed -f tools/migrate_model.sed $< > $@

build/compatibility/%: tests/converter/compatibility.c build/compatibility/%.c build/nnk.o
	$(CC) $(C99) $(CFLAGS) -Werror -I. -Itests/converter/$* $^ $(LDFLAGS) -lm -o $@

test-compatibility: $(RELEASED_MODELS:%=build/compatibility/%)
	@for model in $(RELEASED_MODELS); do build/compatibility/$$model tests/converter/$$model/expected.txt || exit; done
	@echo "compatibility: $(RELEASED_MODELS) passed"

test-all: test-compatibility
