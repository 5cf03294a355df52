# `make bench-subnormals` measures the cost of subnormal weights and inputs, with and without flush-to-zero.

.PHONY: bench-subnormals

build/bench-subnormals: bench/tools/subnormals.c bench/layers/timer.c build/nnk.o $(call harness_objects,host,$(SUPPORT_SOURCES))
	$(CC) $(C23) $(CFLAGS) -D_POSIX_C_SOURCE=200809L -Isrc -Ibench -Itests $^ $(LDFLAGS) -lm -o $@

bench-subnormals: build/bench-subnormals
	@$<
