# Direct tests of the microkernels, which are compiled from src/ with their preconditions. `make test-ukernels` runs them.

.PHONY: test-ukernels
test-all: test-ukernels

# $(call ukernel_target,NAME,COMPILER,RUNNER). A header of src/ defines more functions than one test calls.
define ukernel_target
.PHONY: test-ukernels-$1
test-ukernels: test-ukernels-$1
test-ukernels-$1:
	@mkdir -p build/ukernels
	@$2 $$(C99) -O1 $$(NO_UNROLLING) -Wno-unused-function -Isrc -Itests tests/ukernels/gemm.c -o build/ukernels/$1
	@$3 build/ukernels/$1
endef

$(eval $(call ukernel_target,portable,$(CLANG) -DNNK_NO_SIMD))
$(eval $(call ukernel_target,sse2,$(CLANG)))
$(eval $(call ukernel_target,avx2,$(CLANG) $(AVX2),$(RUN_AVX2)))
$(eval $(call ukernel_target,avx512-vnni-emulated,$(CLANG) $(SIMDE) -DEMULATE_VNNI,$(RUN_AVX2)))
$(eval $(call ukernel_target,cortex-a9,$(ARMV7) -mcpu=cortex-a9 -mfpu=neon,qemu-arm -cpu cortex-a9))
$(eval $(call ukernel_target,cortex-a53,$(AARCH64) -march=armv8-a,qemu-aarch64 -cpu cortex-a53))
$(eval $(call ukernel_target,cortex-a76,$(AARCH64) -mcpu=cortex-a76,qemu-aarch64 -cpu cortex-a76))
$(eval $(call ukernel_target,i8mm,$(AARCH64) -march=armv8.6-a,qemu-aarch64 -cpu max))
