# `make -s count CORE=cortex-m4 [CASES=FILE] [COMPILER=gcc|clang] [OPT=-O2] [KERNEL=NAME] [BASELINE=FILE]`.
# See instruction_count/README.md. The cores are in tests/firmware/cores.mk.

.PHONY: count

CORE ?= cortex-m4
BASELINE ?= $(wildcard ../shared/baselines/arm.tsv)
COUNT_CASES = $(or $(CASES),bench/instruction_count/$(if $(call is_cortex_m,$(CORE)),cortex-m,neon).txt)

# A Cortex-M without float cases runs the same build whose flash `make firmware-size` reports.
COUNT_HAS_FLOATS = $(shell grep -sE '^[^\#]*(f32|f16)' $(COUNT_CASES) >/dev/null && echo yes)
COUNT_TYPES = $(if $(call is_cortex_m,$(CORE)),$(if $(COUNT_HAS_FLOATS),all,least),all)
COUNT_BUILD = $(call counted_build,$(CORE),$(COUNT_TYPES))
COUNT_IMAGE = build/arm/$(COUNT_BUILD)/count.elf

# The micro:bit is given as much RAM as the other boards, so that it can run the same cases.
COUNT_RAM = 4194304
COUNT_QEMU = $(call qemu,$(CORE)) $(if $(filter cortex-m0,$(CORE)),-global nrf51-soc.sram-size=$(COUNT_RAM))

ifneq ($(filter count,$(MAKECMDGOALS)),)
$(if $(flags.$(CORE)),,$(error CORE must be one of $(sort $(patsubst flags.%,%,$(filter flags.%,$(.VARIABLES))))))
$(if $(filter gcc clang,$(call counted_compiler,$(CORE))),,$(error COMPILER must be gcc or clang))

$(COUNT_IMAGE): bench/instruction_count/count.c tests/harness/operators.c build/arm/$(CORE)/vector_reader.o \
                build/arm/$(COUNT_BUILD)/nnk.o $(BARE_FILES)
	$(call gcc_of,$(COUNT_BUILD)) $(filter-out $(BARE_FILES),$^) $(call hosted_link,$(CORE),$(COUNT_RAM)) -o $@
endif

build/arm/pack: bench/instruction_count/pack.c bench/layers/workload.c $(VECTOR_WRITER)
	$(CC) $(C23) $(CFLAGS) -Isrc -Ibench -Itests $^ $(LDFLAGS) -lm -o $@

build/arm/plugin.so: bench/instruction_count/plugin.c
	@mkdir -p $(@D)
	$(CC) $(C23) -O2 -shared -fPIC $< -o $@

count: $(COUNT_IMAGE) build/arm/pack build/arm/plugin.so
	@CORE=$(CORE) KERNEL='$(KERNEL)' BASELINE='$(BASELINE)' QEMU='$(COUNT_QEMU)' \
	    bench/instruction_count/run.sh $(COUNT_IMAGE) $(COUNT_CASES)
