# `make test-opencl` runs the OpenCL back end's tests on the device whose name contains OPENCL_DEVICE. The default is a
# GPU if there is one. The tests need a driver, and Khronos's headers and loader. `make test-opencl-faults` runs only
# the tests that use a fake driver.

.PHONY: test-opencl test-opencl-faults

OPENCL_SOURCES = $(VERIFY_SOURCES) tests/harness/ulp.c tests/operators/parameter_grid.c tests/harness/generate_case.c \
                 $(addprefix tests/opencl/,device.c layers.c contexts.c sharing.c tuning.c)
OPENCL_SUITES = '-DSUITES(SUITE)=SUITE(acceptance) SUITE(layers) SUITE(contexts) SUITE(sharing) SUITE(tuning)'

# The CPU kernels need not be fast here.
build/nnk_opencl.o: extras/nnk_opencl.h $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(C99) $(CFLAGS) $(NO_UNROLLING) -I. -DNNK_IMPLEMENTATION -x c -c $< -o $@

$(call harness_objects,host,$(wildcard tests/opencl/*.c)): src/opencl/api.h $(wildcard tests/opencl/*.h)

build/test-opencl: tests/harness/test.c build/nnk_opencl.o $(call harness_objects,host,$(OPENCL_SOURCES))
	$(CC) $(C23) $(CFLAGS) -Isrc -Itests $(OPENCL_SUITES) $^ $(LDFLAGS) -lm -ldl -l:libOpenCL.so.1 -o $@

# Without this setting, PoCL recompiles each kernel for every work-group size. The suites after `acceptance` have little
# data but 200 kernel variants, which PoCL would take ten minutes to optimize.
test-opencl: export POCL_WORK_GROUP_SPECIALIZATION = 0
test-opencl: build/test-opencl test-opencl-faults
	@$< acceptance
	@POCL_EXTRA_BUILD_FLAGS=-cl-opt-disable VECTORS='$(VECTORS)' $< --effort 40 layers contexts sharing tuning

FAKE_DRIVER = build/fake-opencl

$(FAKE_DRIVER)-incomplete.so: FAKE_FLAGS = -DclReleaseEvent=clSomethingElse
$(FAKE_DRIVER).so $(FAKE_DRIVER)-incomplete.so: tests/opencl/fake.c tests/opencl/fake.h
	@mkdir -p $(@D)
	$(CC) $(C23) $(CFLAGS) $(FAKE_FLAGS) -shared -fPIC $< -o $@

# faults.c and compatibility.c each have their own copy of nnk, from src/; the object file only serves the framework.
# Optimizing a copy takes a minute.
build/test-opencl-faults: tests/opencl/faults.c tests/opencl/compatibility.c tests/opencl/v0.1.0/workload.h \
                          tests/harness/test.c build/nnk_opencl.o $(FAKE_DRIVER).so \
                          $(call harness_objects,host,$(VERIFY_SOURCES)) $(SOURCES)
	$(CC) $(C23) $(CFLAGS) -O0 -g -fsanitize=address,undefined -fno-sanitize-recover=all -Isrc -Itests \
	    '-DSUITES(SUITE)=SUITE(faults) SUITE(compatibility)' $(filter-out %.h,$^) $(LDFLAGS) -lm -ldl -o $@

test-opencl-faults: build/test-opencl-faults $(FAKE_DRIVER)-incomplete.so
	@$<
