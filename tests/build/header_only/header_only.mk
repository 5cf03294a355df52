# Tests the headers as a user builds them: copied into an empty directory, and compiled without a build system.

DROPIN_TESTS = $(addprefix test-dropin-,readme programs warnings macros training mingw msvc wasm dispatch \
               x86_subsets arm_subsets reserved_registers without_gnu_c)
.PHONY: test-dropin $(DROPIN_TESTS)

test-dropin: $(DROPIN_TESTS)
test-dropin-dispatch: build/dispatch/outline

$(DROPIN_TESTS): test-dropin-%:
	@tests/build/header_only/run.sh $*
