# `make fuzz` runs libFuzzer over the public calls. The corpus and any failing input stay in build/fuzz.
# FUZZ_ARCH chooses the kernels; with -m32 in it, sizes have 32 bits.
# `make test-wild` makes such calls from pseudorandom inputs, on the build of `make test-sanitized`.

.PHONY: fuzz test-wild

FUZZ_SECONDS ?= 60
FUZZ_ARCH ?= $(ARCH)
WILD_CALLS ?= 100000

FUZZ_SOURCES = $(filter-out %/seeded.c,$(wildcard tests/stress/fuzz/*.c)) $(SUPPORT_SOURCES)
FUZZ_HEADERS = $(wildcard tests/stress/fuzz/*.h)
FUZZ_BUILD = build/fuzz/for$(subst =,-,$(subst $() ,,$(FUZZ_ARCH)))
FUZZ_CC = $(CLANG) $(C23) $(SANITIZE) $(FUZZ_ARCH)

# Tracing comparisons would slow the kernels' loops.
$(FUZZ_BUILD)/nnk.o: $(HEADERS)
	@mkdir -p $(@D)
	$(FUZZ_CC) -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp -DNNK_IMPLEMENTATION -x c -c nnk.h -o $@

# Only the library's coverage guides the search.
$(FUZZ_BUILD)/%.o: tests/%.c $(FUZZ_HEADERS) $(TEST_HEADERS)
	@mkdir -p $(@D)
	$(FUZZ_CC) -Isrc -Itests -c $< -o $@

$(FUZZ_BUILD)/fuzz: $(FUZZ_BUILD)/nnk.o $(FUZZ_SOURCES:tests/%.c=$(FUZZ_BUILD)/%.o)
	$(FUZZ_CC) -fsanitize=fuzzer $^ -lm -o $@

fuzz: $(FUZZ_BUILD)/fuzz
	@mkdir -p build/fuzz/corpus
	$< -max_total_time=$(FUZZ_SECONDS) -timeout=10 -max_len=256 -len_control=0 -entropic_scale_per_exec_time=1 \
	    -artifact_prefix=build/fuzz/ build/fuzz/corpus

SEEDED_FUZZ_OBJECTS = $(call harness_objects,sanitized,$(FUZZ_SOURCES) tests/stress/fuzz/seeded.c)
$(call harness_objects,sanitized,$(wildcard tests/stress/fuzz/*.c)): $(FUZZ_HEADERS)

build/fuzz/seeded: build/targets/sanitized/nnk.o $(SEEDED_FUZZ_OBJECTS)
	@mkdir -p $(@D)
	@$(CLANG) $(SANITIZE) $^ -lm -o $@

test-all: test-wild
test-wild: build/fuzz/seeded
	@ASAN_OPTIONS=handle_abort=1 $(RUN_AVX2) $< $(WILD_CALLS)
