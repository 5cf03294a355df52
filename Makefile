# `make demo` and `make test` need only a compiler and make. Each directory's rules are in its own .mk file.

# The vector instructions of this machine, where the compiler can name them.
ARCH ?= $(shell $(CC) -march=native -E -x c /dev/null >/dev/null 2>&1 && echo -march=native)
CFLAGS ?= -O2
WARNINGS = -Wall -Wextra -pedantic -Wvla
HEADERS = nnk.h nnk_avx.h nnk_neon.h
SOURCES = $(wildcard src/*.h src/*/*.h src/*/*/*.h)
export CLANG ?= clang-22

# The headers are C99, and so is whatever cross compilers and tcc build too: the suite and the firmware. The rest is C23.
C99 = -std=c99 $(WARNINGS)
C23 = -std=c23 $(WARNINGS)

.DEFAULT_GOAL := demo
.PHONY: headers clean

headers:
	for header in $(HEADERS) extras/nnk_opencl.h; do awk -f tools/join.awk src/$${header##*/} > $$header || exit; done

build/nnk.o: $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(C99) $(ARCH) $(CFLAGS) -DNNK_IMPLEMENTATION -x c -c nnk.h -o $@

clean:
	rm -rf build

include $(wildcard packaging/*.mk examples/*.mk tests/*.mk bench/*.mk)
