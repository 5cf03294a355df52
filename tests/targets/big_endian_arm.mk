# Big-endian Arm, for which Debian has no C library: a freestanding program, with the flags of each vector extension.

# $(call big_endian_arm_test,NAME,COMPILER,RUNNER)
define big_endian_arm_test
.PHONY: test-$1
test-targets: test-$1

build/targets/$1/test: tests/targets/big_endian_arm.c $$(HEADERS)
	@mkdir -p $$(@D)
	$2 -mbig-endian $$(GCC_NO_UNROLLING) $$(C99) -Werror -ffreestanding -nostdlib -static -I. \
	    -DNNK_IMPLEMENTATION -DNNK_STATIC $$< -o $$@

test-$1: build/targets/$1/test
	@$3 $$<
	@echo "$1: passed"
endef

$(eval $(call big_endian_arm_test,big-endian-aarch64,aarch64-linux-gnu-gcc -march=armv8.6-a,qemu-aarch64_be -cpu max))
$(eval $(call big_endian_arm_test,big-endian-armv7,arm-none-eabi-gcc -mcpu=cortex-a15 -mfloat-abi=hard,qemu-armeb -cpu cortex-a15))
# QEMU's user mode cannot start a Cortex-M, but a Cortex-A runs the same Thumb instructions.
$(eval $(call big_endian_arm_test,big-endian-cortex-m7,arm-none-eabi-gcc -mcpu=cortex-m7 -mfloat-abi=hard,qemu-armeb -cpu max))
