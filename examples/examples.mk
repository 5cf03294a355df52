.PHONY: demo train test-train firmware

# `make train` reads Fashion-MNIST's four files from DATASET, gzipped or not, and replaces the file WEIGHTS.
DATASET = /usr/share/datasets/fashion-mnist
WEIGHTS = examples/fashion/data/weights.bin

demo: build/demo
	@build/demo examples/fashion/data

train: build/train
	@directory=$$(sh examples/fashion/unpack.sh "$(DATASET)" build/fashion-mnist) && build/train "$$directory" "$(WEIGHTS)"

test-train: build/train build/demo
	@sh examples/fashion/test_train.sh build/train build/demo "$(DATASET)"

build/demo: $(addprefix examples/fashion/,demo.c demo_io.c demo_io.h fashion.h) build/nnk.o
build/train: $(addprefix examples/fashion/,train.c train_io.c train_io.h dataset.c dataset.h fashion.h) build/nnk.o
build/demo build/train:
	$(CC) $(C23) $(CFLAGS) -I. $(filter-out %.h,$^) $(LDFLAGS) -o $@

# ---- `make firmware [CORE=cortex-m55]`. The cores' flags and QEMU's command are in tests/firmware/cores.mk. ----

FIRMWARE_CORE = $(or $(CORE),cortex-m4)
FIRMWARE_CC = arm-none-eabi-gcc $(flags.$*) $(C99) $(filter -Werror,$(CFLAGS)) -O2 \
              -ffunction-sections -fdata-sections -DNNK_NO_F32 -DNNK_NO_TRAINING
FIRMWARE_FILES = $(addprefix examples/firmware/,main.c report.c report.h board.c board.h cortex-m.ld) \
                 examples/fashion/fashion.h build/firmware/quantized.h

ifneq ($(filter-out cortex-m4 cortex-m55,$(FIRMWARE_CORE)),)
firmware:
	$(error make firmware takes CORE=cortex-m4 or CORE=cortex-m55)
else
firmware: build/firmware/$(FIRMWARE_CORE)/firmware.elf
	@$(call qemu,$(FIRMWARE_CORE)) -kernel $< 2>&1
endif

build/firmware/quantize: examples/firmware/quantize.c $(addprefix examples/fashion/,demo_io.c demo_io.h fashion.h) build/nnk.o
	@mkdir -p $(@D)
	$(CC) $(C23) $(CFLAGS) -I. $(filter-out %.h,$^) $(LDFLAGS) -lm -o $@

build/firmware/quantized.h: build/firmware/quantize $(addprefix examples/fashion/data/,weights.bin images.bin labels.bin)
	$< examples/fashion/data > $@.part
	@mv $@.part $@

.PRECIOUS: build/firmware/%/nnk.o
build/firmware/%/nnk.o: $(HEADERS)
	@mkdir -p $(@D)
	$(FIRMWARE_CC) -DNNK_IMPLEMENTATION -x c -c nnk.h -o $@

build/firmware/%/firmware.elf: $(FIRMWARE_FILES) build/firmware/%/nnk.o
	$(FIRMWARE_CC) -I. -Ibuild/firmware $(filter %.c %.o,$^) \
	    -nostartfiles --specs=nano.specs -Wl,--gc-sections -T $(filter %.ld,$^) -o $@

include examples/dispatch/dispatch.mk
