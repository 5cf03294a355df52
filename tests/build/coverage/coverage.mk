# `make coverage` measures the line coverage of src/ with gcov, merged over the builds below. A line counts if any build
# compiles it, and is covered if any build runs it. build/coverage/uncovered.txt lists the uncovered lines. CI does not
# run this.

.PHONY: coverage

MIN_COVERAGE = 95
COVERED_SOURCES = $(SOURCES)

# Functions are counted before they are inlined, and unused ones count as not run.
COVERAGE_FLAGS = -w -O1 $(NO_UNROLLING) -fno-early-inlining -fkeep-inline-functions -fkeep-static-functions \
                 --coverage -Isrc -DNNK_IMPLEMENTATION=

# $(call coverage_build,NAME,COMPILER,HEADER). `run.NAME` runs the build's `test`, and lines.txt reports the counts.
define coverage_build
coverage: build/coverage/$1/lines.txt

build/coverage/$1/nnk.o: $$(COVERED_SOURCES)
	@mkdir -p $$(@D)
	$2 $$(COVERAGE_FLAGS) -x c -c $3 -o $$@

build/coverage/$1/lines.txt: build/coverage/$1/test
	@rm -f $$(@D)/nnk.gcda
	$$(run.$1)
	@$(patsubst %gcc,%gcov,$(firstword $2)) --stdout $$(@D)/nnk.o > $$@
endef

coverage:
	@awk -v min_percent=$(MIN_COVERAGE) -v uncovered_path=build/coverage/uncovered.txt \
	    -f tests/build/coverage/merge.awk $^

# ---- The suite. $(call suite_coverage,NAME,HARNESS,EFFORT,COMPILER,RUNNER) ----

define suite_coverage_rules
$(call coverage_build,$1,$4,src/nnk.h)
run.$1 = $(if $(filter unavailable,$5),@echo "*** $1: NOT RUN on this processor ***",$5 $$< --effort $3)
build/coverage/$1/test: build/coverage/$1/nnk.o $$(call harness_objects,$2,$$(UNIT_SOURCES))
	@$4 --coverage $$^ -lm -o $$@
endef
suite_coverage = $(eval $(call suite_coverage_rules,$(strip $1),$(strip $2),$(strip $3),$(strip $4),$(strip $5)))

$(call suite_coverage, avx512-vnni, host,    100, gcc $(AVX512) -mavx512vnni, $(call run_if,AVX512VNNI))
$(call suite_coverage, avx2,        host,    25,  gcc $(AVX2), $(RUN_AVX2))
$(call suite_coverage, sse2,        host,    5,   gcc)
$(call suite_coverage, portable,    host,    5,   gcc -DNNK_NO_SIMD)
$(call suite_coverage, cortex-a9,   armv7,   1,   $(ARMV7) -mcpu=cortex-a9 -mfpu=neon, qemu-arm -cpu cortex-a9)
$(call suite_coverage, cortex-a53,  aarch64, 1,   $(AARCH64) -march=armv8-a, qemu-aarch64 -cpu cortex-a53)
$(call suite_coverage, i8mm,        aarch64, 1,   $(AARCH64) -march=armv8.6-a, qemu-aarch64 -cpu max)

# Emulation is slow, and these builds add only their own files in isa/.
run.cortex-a9 += random_ float_modes
run.cortex-a53 += random_ float_modes
run.i8mm += conv_q8 to_accumulators random_dense

# ---- OpenCL's host code ----

$(eval $(call coverage_build,opencl,gcc -DNNK_NO_SIMD,src/nnk_opencl.h))
run.opencl = POCL_WORK_GROUP_SPECIALIZATION=0 POCL_EXTRA_BUILD_FLAGS=-cl-opt-disable $< --effort 5
build/coverage/opencl/test: tests/harness/test.c build/coverage/opencl/nnk.o $(call harness_objects,host,$(OPENCL_SOURCES))
	@gcc -std=c23 -Isrc -Itests $(OPENCL_SUITES) $^ -lgcov -lm -ldl -l:libOpenCL.so.1 -o $@

$(eval $(call coverage_build,opencl-faults,gcc -Itests -DNNK_NO_SIMD,tests/opencl/faults.c))
run.opencl-faults = $<
build/coverage/opencl-faults/nnk.o: tests/opencl/faults.c
build/coverage/opencl-faults/test: tests/harness/test.c build/coverage/opencl-faults/nnk.o build/nnk_opencl.o \
                                   $(FAKE_DRIVER).so $(call harness_objects,host,$(VERIFY_SOURCES)) \
                                   | $(FAKE_DRIVER)-incomplete.so
	@gcc -std=c23 -Isrc -Itests '-DSUITES(SUITE)=SUITE(faults)' $^ -lgcov -lm -ldl -o $@

# ---- The bare-metal cases. $(call firmware_coverage,CORE,BOARD'S CORE,MAX_BYTES) ----

define firmware_coverage
$(call coverage_build,$1,$(call cc.gcc,$1) $(omit.all) -fprofile-info-section=counters,src/nnk.h)
run.$1 = build/arm/generate_vectors all $3 $1 30 > $$(@D)/vectors && $(call qemu,$2) -kernel $$< < $$(@D)/vectors
build/coverage/$1/test: $(VECTOR_RUNNER_SOURCES) tests/build/coverage/save_counters.c build/arm/$1/vector_reader.o build/coverage/$1/nnk.o \
                        | build/arm/generate_vectors
	@$(call gcc_of,$1/gcc/O2/all) -DUNBOUNDED_STACK '-DCOUNTERS_FILE="$$(@D)/nnk.gcda"' $$^ -Wl,--wrap=main \
	    $$(call hosted_link,$2) -lgcov -o $$@
endef

# The counters exceed the M0's RAM, so its code runs on the M4's board.
$(eval $(call firmware_coverage,cortex-m0,cortex-m4,2200))
$(eval $(call firmware_coverage,cortex-m4,cortex-m4,40000))
$(eval $(call firmware_coverage,cortex-m55,cortex-m55,40000))
