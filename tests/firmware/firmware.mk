# On bare metal under QEMU: `make test-firmware [SEED=1] [EFFORT=100]` and `make firmware-size`. See README.md here.

include tests/firmware/cores.mk

.PHONY: test-firmware firmware-size
test-all: test-firmware

SEED ?= 1
EFFORT ?= 100

# $(call missing_tools,BUILD) lists the programs that it needs and that are not installed.
missing_tools = $(strip $(foreach tool,arm-none-eabi-gcc qemu-system-arm $(if $(filter clang,$(call compiler_of,$1)),$(CLANG)),\
          $(if $(shell command -v $(tool)),,$(tool))))

# $(call firmware_rule,TARGET,BUILD,PREREQUISITES,COMMAND)
define firmware_rule
.PHONY: $1
ifeq ($(call missing_tools,$2),)
$1: $3
	@QEMU='$(call qemu,$(call core_of,$2))' $4
else
$1:
	@echo "*** $1: SKIPPED: it needs $(call missing_tools,$2) ***" && false
endif
endef

# ---- Random test vectors ----

build/arm/generate_vectors: $(VECTOR_WRITER) \
    $(call harness_objects,host,tests/firmware/generate_vectors.c tests/harness/generate_case.c)
	$(CC) $(CFLAGS) $^ $(LDFLAGS) -lm -o $@
build/harness/host/firmware/generate_vectors.o: $(VECTOR_HEADERS)

VECTOR_RUNNER_SOURCES = tests/firmware/run_vectors.c tests/firmware/guard.c tests/harness/operators.c

# $(call firmware_test,NAME,BUILD,MAX_BYTES[,EFFORT_DIVISOR]), where MAX_BYTES bounds a case's tensors.
define firmware_test
build/arm/$2/run_vectors.elf: $(VECTOR_RUNNER_SOURCES) build/arm/$(call core_of,$2)/vector_reader.o build/arm/$2/nnk.o $(BARE_FILES)
	$$(call gcc_of,$2) $$(filter-out $(BARE_FILES),$$^) $$(call hosted_link,$(call core_of,$2)) -o $$@
test-firmware: test-$1
$(call firmware_rule,test-$1,$2,build/arm/$2/run_vectors.elf build/arm/generate_vectors,tests/firmware/run_vectors.sh $2 $3 $(SEED) $(EFFORT) $4)
endef

$(eval $(call firmware_test,cortex-m0,cortex-m0/gcc/O2/int8,2200))
$(eval $(call firmware_test,cortex-m4,cortex-m4/gcc/O2/all,40000))
$(eval $(call firmware_test,cortex-m4-least,cortex-m4/gcc/O2/least,40000))
$(eval $(call firmware_test,cortex-m55-gcc,cortex-m55/gcc/O2/all,40000))
$(eval $(call firmware_test,cortex-m55-clang,cortex-m55/clang/O2/all,40000))
$(eval $(call firmware_test,cortex-m55-clang-int8,cortex-m55/clang/O2/int8,40000))
$(eval $(call firmware_test,cortex-m4-strict,cortex-m4-strict/gcc/O2/all,40000,2))
$(eval $(call firmware_test,cortex-m55-strict,cortex-m55-strict/clang/O2/all,40000,2))
$(eval $(call firmware_test,cortex-a9-strict,cortex-a9-strict/gcc/O2/int8,40000,2))
$(eval $(call firmware_test,cortex-m33-pic,cortex-m33-pic/gcc/O2/least,40000,2))
$(eval $(call firmware_test,cortex-m55-pic,cortex-m55-pic/gcc/O2/least,40000,2))
$(eval $(call firmware_test,cortex-m55-pic-debug,cortex-m55-pic/gcc/O0/least,40000,10))

# ---- Flash and stack, in the builds that `make count` measures ----

# $(call size_report,CORE,BUILD)
define size_report
build/arm/$2/size.elf: build/arm/$2/nnk.o tests/firmware/stack.h
build/arm/$2/size.elf build/arm/$2/empty.elf: build/arm/$2/%.elf: tests/firmware/%.c $(BARE_FILES)
	@mkdir -p $$(@D)
	$$(call gcc_of,$2) -Os $$< $$(filter %.o,$$^) $$(call bare_link,$1) -o $$@
firmware-size: firmware-size-$1
$(call firmware_rule,firmware-size-$1,$2,build/arm/$2/size.elf build/arm/$2/empty.elf,tests/firmware/size.sh $2)
endef

$(foreach core,cortex-m4 cortex-m55,$(eval $(call size_report,$(core),$(call counted_build,$(core),least))))
