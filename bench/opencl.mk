# `make bench-opencl` times the OpenCL back end and PyTorch on an NVIDIA GPU. PYTHON must have PyTorch installed.
# `build/bench-opencl FILE` times only nnk, on any device.

.PHONY: bench-opencl

PYTHON ?= python3

build/bench-opencl: bench/opencl/time.c bench/layers/workload.c bench/layers/timer.c $(SUPPORT_SOURCES) build/nnk_opencl.o
	$(CC) $(C23) $(CFLAGS) -D_POSIX_C_SOURCE=200809L -Isrc -Ibench -Itests $^ -lm -ldl -o $@

bench-opencl: build/bench-opencl
	@$< bench/opencl/cases.txt > build/bench-opencl.tsv
	@$(PYTHON) bench/opencl/compare_pytorch.py build/bench-opencl.tsv
