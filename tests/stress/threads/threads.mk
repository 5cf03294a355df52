# `make test-threads [THREADS_ARCH=-march=native] [THREADS_FLAGS='--effort 1000']`: pthreads under ThreadSanitizer.
# It sees every access of SSE2, but not the masked ones of wider vectors.

.PHONY: test-threads
test-all: test-threads

THREADS_SOURCES = $(VERIFY_SOURCES) tests/harness/generate_case.c tests/harness/prepared_run.c tests/stress/threads/threads.c
THREADS_CC = gcc $(C23) -Werror -O1 -g1 -fsanitize=thread -pthread
THREADS_BUILD = build/threads$(subst =,-,$(firstword $(THREADS_ARCH)))

$(THREADS_BUILD)/nnk.o: $(HEADERS)
	@mkdir -p $(@D)
	$(THREADS_CC) $(NO_UNROLLING) $(THREADS_ARCH) -DNNK_IMPLEMENTATION -x c -c nnk.h -o $@

$(THREADS_BUILD)/test: tests/harness/test.c $(THREADS_BUILD)/nnk.o $(call harness_objects,host,$(THREADS_SOURCES))
	@$(THREADS_CC) -Isrc -Itests '-DSUITES(SUITE)=SUITE(threads)' $^ -lm -o $@

test-threads: $(THREADS_BUILD)/test
	@TSAN_OPTIONS=halt_on_error=1 $< $(THREADS_FLAGS)
