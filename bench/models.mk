# `make bench-models` times whole models. tests/converter/converter.mk defines MODELS and exports the large models.

.PHONY: bench-models

build/nnk-pic.o: $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(C99) $(ARCH) $(CFLAGS) -fPIC -DNNK_IMPLEMENTATION -x c -c nnk.h -o $@

bench-models: build/nnk-pic.o $(LARGE_MODELS)
	@PYTHONPATH=extras:bench/baselines/python $(BENCH_VENV)/bin/python bench/models/main.py '$(CC) $(CFLAGS) -fPIC $<' \
	    $(wildcard $(MODELS)/*.tflite) build/models/resnet18.onnx build/models/mobilenetv2.onnx
