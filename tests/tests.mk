# `make test` runs the suite on this machine. `make -j test-all` runs it on every target, and adds the drop-in tests.

.PHONY: test test-all test-full-size test-exhaustive test-exhaustive-O2 test-exhaustive-Ofast FORCE

# The case notation, the fixtures and the operator descriptors, which the benchmark shares. They link with -lm.
SUPPORT_SOURCES = $(addprefix tests/harness/,buffer.c case.c case_file.c expected.c fixture.c generator.c \
                  input_data.c operator_call.c operators.c tensor.c) $(wildcard tests/harness/operators/*.c)
SUPPORT_HEADERS = $(wildcard tests/harness/*.h tests/harness/operators/*.h)

SUITE_DIRECTORIES = $(addprefix tests/,harness/self_test api operators training)
VERIFY_SOURCES = $(SUPPORT_SOURCES) $(addprefix tests/harness/,crash.c run_config.c verify.c)
UNIT_SOURCES = $(VERIFY_SOURCES) $(wildcard $(SUITE_DIRECTORIES:=/*.c)) \
               $(addprefix tests/harness/,expect_error.c generate_case.c network.c prepared_run.c test.c ulp.c)
CHECK_SOURCES = $(VERIFY_SOURCES) tests/harness/check.c
HOST_ONLY_TESTS = tests/opencl/% tests/stress/%
TEST_HEADERS = $(wildcard src/api/*.h $(SUITE_DIRECTORIES:=/*.h)) $(SUPPORT_HEADERS)

# $(call harness_objects,HARNESS,SOURCES). The tests are compiled once per ABI, and linked with each build of nnk.
harness_objects = $(patsubst tests/%.c,build/harness/$1/%.o,$2)

# $(call harness_rule,HARNESS,COMPILER). Without contraction, random data is the same on every target.
# The tests read only the API from src/, so that a change to a kernel does not compile them again.
define harness_rule
build/harness/$1/%.o: tests/%.c $$(TEST_HEADERS)
	@mkdir -p $$(@D)
	@$2 $$(if $$(filter $$(HOST_ONLY_TESTS),$$<),$$(C23),$$(C99)) -ffp-contract=off -Isrc -Itests -c $$< -o $$@
endef

$(eval $(call harness_rule,host,$$(CC) $$(CFLAGS)))

build/test: build/nnk.o $(call harness_objects,host,$(UNIT_SOURCES))
build/check: build/nnk.o $(call harness_objects,host,$(CHECK_SOURCES))
build/test build/check:
	$(CC) $(CFLAGS) $^ $(LDFLAGS) -lm -o $@

test: build/test
	@build/test

# The full-size workloads that `make test` truncates.
test-full-size: build/test
	@build/test --effort 3200 conv_loss_and_both_gradients

# Always rebuilt, so that ARCH and CC can change. Linking with -Ofast also has the processor flush subnormals.
build/exhaustive-%: $(call harness_objects,host,tests/stress/exhaustive.c tests/harness/ulp.c) FORCE
	$(CC) $(C99) $(ARCH) -$* -DNNK_IMPLEMENTATION -x c nnk.h -x none $(filter %.o,$^) -lm -o $@

test-exhaustive: test-exhaustive-O2 test-exhaustive-Ofast
test-exhaustive-O2 test-exhaustive-Ofast: test-exhaustive-%: build/exhaustive-%
	@$< $(if $(filter Ofast,$*),--finite)

include tests/targets/targets.mk tests/build/header_only/header_only.mk tests/firmware/firmware.mk tests/converter/converter.mk
include tests/opencl/opencl.mk tests/ukernels/ukernels.mk
include tests/build/coverage/coverage.mk tests/stress/threads/threads.mk tests/build/namespace/namespace.mk
include tests/stress/fuzz/fuzz.mk tests/stress/soak/soak.mk

test-all: test-targets test-full-size test-dropin firmware-size

include tests/build/package/package.mk tests/build/docs/docs.mk
test-all: test-package test-docs
