/* A small memory map that both of QEMU's boards provide. There is no heap, so a call to malloc() fails to link. */
MEMORY {
    FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 256K
    RAM (rw)   : ORIGIN = 0x20000000, LENGTH = 64K
}

ENTRY(reset)

SECTIONS {
    .text : { flash_start = .; KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH
    .data : ALIGN(4) { data_start = .; *(.data*) . = ALIGN(4); data_end = .; } > RAM AT > FLASH
    .bss : { *(.bss*) *(COMMON) . = ALIGN(4); bss_end = .; } > RAM
    data_in_flash = LOADADDR(.data);
    flash_end = data_in_flash + SIZEOF(.data);
    stack_top = ORIGIN(RAM) + LENGTH(RAM);
}

ASSERT(stack_top - bss_end >= 4K, "less than 4 KB of RAM is left for the stack")
