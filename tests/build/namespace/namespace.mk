# `make test-leaks` checks that no header leaves an unprefixed name or a pragma in the file that includes it.

.PHONY: test-leaks
test-all: test-leaks

test-leaks:
	@tests/build/namespace/run.sh $(HEADERS) extras/nnk_opencl.h
