# The suite under each flag set, compiler and emulator, from an x86-64 Linux host. `make test-NAME` runs one.

# The files of golden vectors that the library covers, if they are present.
VECTORS ?= $(wildcard $(addprefix ../shared/vectors/,conv_f32.txt conv_int8.txt gradients.txt layers.txt onnx.txt))

# Parts of the names of the tests to run; all of them if empty.
TESTS =

AVX2 = -mavx2 -mfma -mf16c
AVX512 = $(AVX2) -mavx512f -mavx512vl -mavx512bw -mavx512dq
# Without __OPTIMIZE__ nnk forces no inlining or unrolling, which would take minutes to compile in these builds.
# These builds also check the microkernels' preconditions.
NO_UNROLLING = -U__OPTIMIZE__ -DNNK__ASSERTIONS
GCC_NO_UNROLLING = $(NO_UNROLLING) -O1 -Wno-maybe-uninitialized
SIMDE = $(NO_UNROLLING) $(AVX2) -include tests/targets/emulated_avx512.h -Wno-psabi
VNNI_SHIM = $(NO_UNROLLING) $(AVX2) -include tests/targets/emulated_avx_vnni.h
SANITIZE = $(NO_UNROLLING) -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
CLANG_WARNINGS = -Wcomma
CLANG_OFAST = -Ofast -Wno-deprecated-ofast
ARMV7 = arm-linux-gnueabihf-gcc -static
ARMV7_CLANG = $(CLANG) --target=arm-linux-gnueabihf -static
AARCH64 = aarch64-linux-gnu-gcc -static
POWERPC = powerpc-linux-gnu-gcc -static
# gcc-multilib would supply <asm/errno.h>, but it conflicts with the cross compilers. The libgcc is that of Debian's gcc.
I386 = -m32 -idirafter /usr/include/x86_64-linux-gnu -B/usr/lib/gcc/x86_64-linux-gnu/12/32 -B/usr/lib32
# Debian's linker turns a push that binutils 2.46 has marked for relaxing into a jump.
PLAIN_RELOCATIONS = -Wa,-mrelax-relocations=no

# Commands that run a program, or nothing where the processor can. QEMU has no AVX-512 or VNNI, so a target
# that needs them may be unavailable, but only if another, NAME-emulated, runs the same source.
NATIVE_MACROS := $(shell $(CC) -march=native -dM -E -x c /dev/null 2>/dev/null | grep -o '__AVX[A-Z0-9]*__')
RUN_AVX2 = $(if $(filter __AVX2__,$(NATIVE_MACROS)),,qemu-x86_64 -cpu max)
run_if = $(if $(filter __$1__,$(NATIVE_MACROS)),,unavailable)

$(eval $(call harness_rule,x86,gcc -O2 -Werror))
$(eval $(call harness_rule,sanitized,$(CLANG) $(SANITIZE) $(CLANG_WARNINGS) -Werror))
$(eval $(call harness_rule,i386,gcc $(I386) -msse2 -mfpmath=sse -O1 -Werror $(PLAIN_RELOCATIONS)))
$(eval $(call harness_rule,armv7,$(ARMV7) -O2 -Werror))
$(eval $(call harness_rule,aarch64,$(AARCH64) -O2 -Werror))
$(eval $(call harness_rule,powerpc,$(POWERPC) -O2 -Werror))

# $(call extra_warnings,COMPILER) are the warnings that only this compiler has.
extra_warnings = $(if $(filter $(CLANG),$1),$(CLANG_WARNINGS))

# C99, unless a compiler's flags name another standard.
language = $(if $(filter -std=c++%,$1),-xc++,-xc -std=c99)

# $(call target,NAME,ISA,HARNESS,EFFORT,COMPILER,RUNNER). ISA is what nnk_isa() must say. -Ofast is left out
# of the link, where it would have the tests' own arithmetic flush subnormals. What cannot run is not optimized.
define target_rules
.PHONY: test-$1
$(TARGET_GROUP): test-$1

build/targets/$1/nnk.o: $$(HEADERS) $$(filter %.h,$5)
	@mkdir -p $$(@D)
	$(firstword $5) $(call language,$5) -O2 $$(WARNINGS) $(call extra_warnings,$5) -Werror $(wordlist 2,99,$5) \
	    $(if $(filter unavailable,$6),-O0) -DNNK_IMPLEMENTATION -c nnk.h -o $$@

build/targets/$1/test: build/targets/$1/nnk.o $$(call harness_objects,$3,$$(UNIT_SOURCES))
build/targets/$1/check: build/targets/$1/nnk.o $$(call harness_objects,$3,$$(CHECK_SOURCES))
build/targets/$1/test build/targets/$1/check:
	@$(filter-out -Ofast,$5) $$^ -lm -o $$@

test-$1: build/targets/$1/test build/targets/$1/check $(if $(filter unavailable,$6),test-$1-emulated)
	$(if $(filter sanitized windows wasi,$3)$(filter %.h tcc,$5),,@tests/targets/symbols.sh build/targets/$1/nnk.o)
	@RUNNER='$6' FLAGS=$(if $(filter -Ofast,$5),--finite) TESTS='$$(TESTS)' CHECK_FLAGS='$$(CHECK_FLAGS)' \
	    tests/targets/run.sh build/targets/$1 $2 $4 $$(VECTORS)
endef
target = $(eval $(call target_rules,$(strip $1),$(strip $2),$(strip $3),$(strip $4),$(strip $5),$(strip $6)))

.PHONY: test-targets
TARGET_GROUP = test-targets
# The slowest come first, so that jobs end together. With those of platforms.mk and the header-only tests, the rows take
# both gcc and clang through each standard, level and flag that docs/platforms.md lists.
$(call target, cortex-a9,            neon,        armv7,     2,  $(ARMV7) -mcpu=cortex-a9 -mfpu=neon, qemu-arm -cpu cortex-a9)
$(call target, cortex-a53,           neon64,      aarch64,   2,  $(AARCH64) -march=armv8-a, qemu-aarch64 -cpu cortex-a53)
$(call target, cortex-a76,           neon64-dotprod, aarch64, 2, $(AARCH64) -mcpu=cortex-a76, qemu-aarch64 -cpu cortex-a76)
$(call target, i8mm,                 neon64-i8mm, aarch64,   2,  $(AARCH64) -march=armv8.6-a, qemu-aarch64 -cpu max)
$(call target, big-endian,           portable,    powerpc,   1,  $(POWERPC), qemu-ppc)
$(call target, sanitized,            avx2,        sanitized, 8,  $(CLANG) $(SANITIZE) $(AVX2), $(RUN_AVX2))
$(call target, portable,             portable,    x86,       10, $(CLANG) -DNNK_NO_SIMD)
$(call target, sse2,                 sse2,        x86,       20, gcc)
$(call target, avx2,                 avx2,        x86,       25, gcc $(AVX2) -std=c11 -ffp-contract=fast, $(RUN_AVX2))
$(call target, avx2-vnni,            avx2-vnni,   x86,       25, gcc $(AVX2) -mavxvnni -std=c23, $(call run_if,AVXVNNI))
$(call target, avx2-vnni-emulated,   avx2-vnni,   x86,       8,  $(CLANG) $(VNNI_SHIM), $(RUN_AVX2))
$(call target, avx512,               avx512,      x86,       25, gcc $(AVX512) -std=c++11, $(call run_if,AVX512VL))
$(call target, avx512-emulated,      avx512,      x86,       8,  $(CLANG) $(SIMDE), $(RUN_AVX2))
$(call target, avx512-vnni,          avx512-vnni, x86,       25, $(CLANG) $(AVX512) -mavx512vnni -std=c++20 -O3, $(call run_if,AVX512VNNI))
$(call target, avx512-vnni-emulated, avx512-vnni, x86,       8,  $(CLANG) $(SIMDE) -DEMULATE_VNNI, $(RUN_AVX2))
$(call target, gcc-fast-math,        avx2,        x86,       15, gcc $(AVX2) -Ofast, $(RUN_AVX2))
$(call target, clang-fast-math,      avx2,        x86,       15, $(CLANG) $(AVX2) $(CLANG_OFAST), $(RUN_AVX2))
$(call target, clang-no-fma,         avx2,        i386,      5,  $(CLANG) $(I386) -mavx2 -std=c11 -Os -ffp-contract=off -ffreestanding, $(RUN_AVX2:x86_64=i386))
$(call target, fma-only,             sse2,        x86,       3,  gcc $(GCC_NO_UNROLLING) -mfma, $(RUN_AVX2))
$(call target, avx512f-only,         avx2,        x86,       3,  gcc $(GCC_NO_UNROLLING) -mavx512f, $(call run_if,AVX512F))
$(call target, avx512f-only-emulated, avx2,       x86,       3,  gcc $(GCC_NO_UNROLLING) -mavx2, $(RUN_AVX2))
$(call target, embedded,             avx2,        x86,       3,  gcc $(GCC_NO_UNROLLING) $(AVX2) -DNNK_EMBEDDED=1, $(RUN_AVX2))

# The other suites expect the default footprint NNK_FAST, or the int8 kernels of a build that is not embedded.
test-embedded: TESTS = errors unused_options forced_kernels plan bias_overflow quantization conversion activations \
                       identities shapes dynamic_range placement gradients training

# The plain build for each x86 instruction set runs a golden vector in every configuration. The others choose one at random.
CHECK_FLAGS = --once
test-portable test-sse2 test-avx2 test-avx2-vnni test-avx512 test-avx512-vnni: CHECK_FLAGS =

# Emulation is slow. Only the int8 sums of the A76 and i8mm differ from the A53's, and only int8 depends on byte order.
test-cortex-a76 test-i8mm test-big-endian: VECTORS := $(filter %/conv_int8.txt,$(VECTORS))
test-cortex-a76 test-i8mm: TESTS = conv_q8 to_accumulators int8_products random_dense largest_sums tflite_micro

include tests/targets/big_endian_arm.mk tests/targets/platforms.mk
