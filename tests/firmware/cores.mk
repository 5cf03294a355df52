# How to build for each Arm core and run under QEMU, for the bare-metal tests and `make count`.
#
# A build of nnk is named CORE/COMPILER/OPT/TYPES, as in cortex-m4/gcc/O2/int8, and is stored in that directory of build/arm.

flags.cortex-m0  = -mcpu=cortex-m0 -mthumb
flags.cortex-m4  = -mcpu=cortex-m4 -mthumb -mfpu=fpv4-sp-d16 -mfloat-abi=hard
flags.cortex-m55 = -mcpu=cortex-m55 -mthumb -mfloat-abi=hard
flags.cortex-a7  = -mcpu=cortex-a7 -mfpu=neon-vfpv4 -mfloat-abi=hard
flags.cortex-a9  = -mcpu=cortex-a9 -mfpu=neon -mfloat-abi=hard
flags.cortex-a53 = -march=armv8-a
flags.cortex-a76 = -march=armv8.2-a+dotprod+fp16
flags.cortex-a710 = -march=armv8.2-a+dotprod+fp16+i8mm

# A strict core forbids unaligned accesses, and run_vectors.c traps them. A pic core reserves r9, and has its static base in r10.
STATIC_BASE = -ffixed-r9 -fPIC -msingle-pic-base -mpic-register=r10
flags.cortex-m4-strict  = $(flags.cortex-m4) -mno-unaligned-access
flags.cortex-m55-strict = $(flags.cortex-m55) -mno-unaligned-access -ffixed-r9
flags.cortex-a9-strict  = $(flags.cortex-a9) -mno-unaligned-access
flags.cortex-m33-pic    = -mcpu=cortex-m33 -mthumb -mfloat-abi=soft $(STATIC_BASE)
flags.cortex-m55-pic    = -march=armv8.1-m.main+mve -mthumb -mfloat-abi=hard $(STATIC_BASE)

# QEMU's machine, its flash size, and the origin and size of its RAM.
board.cortex-m0  = microbit   256K 0x20000000 16K
board.cortex-m4  = mps2-an386 4M   0x20000000 4M
board.cortex-m55 = mps3-an547 512K 0x21000000 4M
board.cortex-m4-strict  = $(board.cortex-m4)
board.cortex-m55-strict = $(board.cortex-m55)
board.cortex-a9-strict  = xilinx-zynq-a9 4M 0x400000 4M
board.cortex-m33-pic    = $(board.cortex-m55)
board.cortex-m55-pic    = $(board.cortex-m55)

# Error texts take flash that an int8 build is meant to save. The configuration `least` is what firmware would ship.
omit.all   = -DNNK_NO_TRAINING
omit.int8  = $(omit.all) -DNNK_NO_F32 -DNNK_NO_MESSAGES
omit.least = $(omit.int8) -DNNK_NO_REFERENCE

# ---- Functions of a core ----

is_cortex_m = $(filter cortex-m%,$1)
is_bare_metal = $(board.$1)
is_armv7 = $(filter cortex-a7 cortex-a9,$1)
triple = $(if $(call is_bare_metal,$1),arm-none-eabi,$(if $(call is_armv7,$1),arm-linux-gnueabihf,aarch64-linux-gnu))

# $(call counted_build,CORE,TYPES) is the build that is measured, which COMPILER and OPT can change.
OPT ?= -O2
counted_compiler = $(patsubst clang%,clang,$(or $(COMPILER),$(if $(filter cortex-m55,$1),clang,gcc)))
counted_build = $1/$(call counted_compiler,$1)/$(OPT:-%=%)/$2

# Clang uses newlib's headers and enum size from gcc, which links everything.
NEWLIB_HEADERS = $(dir $(shell arm-none-eabi-gcc -print-file-name=libc.a))../include
ARM_CFLAGS = $(C99) -ffunction-sections -fdata-sections
cc.gcc = $(call triple,$1)-gcc $(flags.$1) $(ARM_CFLAGS)
cc.clang = $(CLANG) --target=$(call triple,$1) $(flags.$1) $(ARM_CFLAGS) \
           $(if $(call is_bare_metal,$1),-fshort-enums -isystem $(NEWLIB_HEADERS))

# $(call bare_link,CORE[,RAM_SIZE])
bare_link = -nostartfiles --specs=nano.specs -Wl,--gc-sections,-z,noexecstack,--defsym=flash_size=$(word 2,$(board.$1)) \
            -Wl,--defsym=ram_origin=$(word 3,$(board.$1)),--defsym=ram_size=$(or $2,$(word 4,$(board.$1))) \
            tests/firmware/start.c -T tests/firmware/cortex-m.ld
BARE_FILES = $(addprefix tests/firmware/,start.c start.h cortex-m.ld cores.mk)

# The same with a C library, whose standard streams are QEMU's own.
hosted_link = $(if $(call is_bare_metal,$1),$(call bare_link,$1,$2) --specs=rdimon.specs,-static -Xlinker --gc-sections) -lm

# Takes further options, and then $(call qemu_image,CORE,FILE).
qemu = $(if $(call is_bare_metal,$1),qemu-system-arm -M $(firstword $(board.$1)) -display none -serial none -monitor none \
       -semihosting-config enable=on$(COMMA)target=native,qemu-$(if $(call is_armv7,$1),arm,aarch64) -cpu $(patsubst cortex-a710,max,$1))
qemu_image = $(if $(call is_bare_metal,$1),-kernel) $2
COMMA = ,

# ---- Functions of a build ----

core_of = $(word 1,$(subst /, ,$1))
compiler_of = $(word 2,$(subst /, ,$1))
omissions_of = $(omit.$(word 4,$(subst /, ,$1)))
gcc_of = $(call cc.gcc,$(call core_of,$1)) -O2 $(call omissions_of,$1) -Isrc -Itests \
         $(if $(findstring /O0/,$1),-DUNBOUNDED_STACK)

.PRECIOUS: build/arm/%/nnk.o build/arm/%/vector_reader.o

build/arm/%/nnk.o: $(HEADERS) tests/firmware/cores.mk
	@mkdir -p $(@D)
	$(call cc.$(call compiler_of,$*),$(call core_of,$*)) -$(word 3,$(subst /, ,$*)) $(call omissions_of,$*) \
	    $(filter -Werror,$(CFLAGS)) -DNNK_IMPLEMENTATION -x c -c nnk.h -o $@

# ---- Test vectors (see test_vector.h) ----

VECTOR_HEADERS = $(wildcard src/api/*.h tests/firmware/*.h) $(SUPPORT_HEADERS)

# What a core needs to read them. It depends on the API alone, so a change to a kernel only links again.
VECTOR_READER_SOURCES = tests/firmware/read_vector.c $(addprefix tests/harness/,buffer.c fixture.c generator.c \
                        operator_call.c tensor.c) $(wildcard tests/harness/operators/*.c)
build/arm/%/vector_reader.o: $(VECTOR_READER_SOURCES) $(VECTOR_HEADERS)
	@mkdir -p $(@D)
	$(call cc.gcc,$*) -Os -Isrc -Itests $(VECTOR_READER_SOURCES) -r -nostdlib -o $@

# What the host needs to write them. Only the reference kernels of this nnk run, so other kernels are no prerequisites.
VECTOR_WRITER = build/arm/reference.o $(call harness_objects,host,tests/firmware/write_vector.c $(SUPPORT_SOURCES))
build/harness/host/firmware/write_vector.o: $(VECTOR_HEADERS)
build/arm/reference.o: $(wildcard src/api/*.h src/ops/*.h src/reference/*.h)
	@mkdir -p $(@D)
	$(CC) -std=c99 -O1 $(NO_UNROLLING) -DNNK_NO_SIMD -DNNK_IMPLEMENTATION -x c -c nnk.h -o $@
