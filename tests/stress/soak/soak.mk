# Tests that take too long, or too much memory, for CI. Each is a program with one suite.

.PHONY: test-million test-huge

SOAK_SOURCES = $(VERIFY_SOURCES) tests/harness/generate_case.c

build/million build/huge: build/%: tests/stress/soak/%.c tests/harness/test.c build/nnk.o \
    $(call harness_objects,host,$(SOAK_SOURCES))
	$(CC) $(C23) $(CFLAGS) -ffp-contract=off -Isrc -Itests '-DSUITES(SUITE)=SUITE($*)' $^ -lm -o $@

test-million test-huge: test-%: build/%
	@$<
