/* The link defines flash_size, ram_origin and ram_size for its board. */
MEMORY {
    FLASH (rx) : ORIGIN = 0, LENGTH = flash_size
    RAM (rw)   : ORIGIN = ram_origin, LENGTH = ram_size
}

ENTRY(reset)

SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
    .got : { static_base = .; *(.got.plt) *(.got) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH
    .data : ALIGN(4) { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
    .bss : ALIGN(4) { bss_start = .; *(.bss*) *(COMMON) bss_end = .; } > RAM
    end = ALIGN(8); /* where newlib's heap starts */
    data_in_flash = LOADADDR(.data);
    stack_top = ORIGIN(RAM) + LENGTH(RAM);
}
