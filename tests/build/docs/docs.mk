# Checks the code, links and names in the documentation. It needs Python 3 and cmark-gfm.

.PHONY: test-docs

build/docs/nnk.o: extras/nnk_opencl.h $(HEADERS)
	@mkdir -p $(@D)
	$(CC) -std=c99 -O0 -DNNK_NO_SIMD -I. -DNNK_IMPLEMENTATION -x c -c $< -o $@

test-docs: build/docs/nnk.o
	@CC='$(CC)' CXX='$(CXX)' python3 tests/build/docs/check.py $<
