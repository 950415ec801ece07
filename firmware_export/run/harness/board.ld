/* The names in capitals come from the command line. The harness is kept apart, so that it is not counted. */
ENTRY(start)
EXTERN(prepare)
SECTIONS
{
    .sizes 0 (INFO) : { KEEP(*(.bss.state_size .sbss.state_size)) } /* takes no memory */
    .vectors 0 : { KEEP(*(.vectors)) }
    .text CODE_START : {
        *harness.o(.text* .rodata* .srodata*)
        . = ALIGN(32);
        project_flash = .;
        *(.text*)
        code_end = .;
        *(.rodata* .srodata*)
        project_flash_end = .;
    }
    /DISCARD/ : { *(.ARM.exidx* .eh_frame*) }
    . = RAM_START;
    .data . : { *harness.o(.data* .sdata*) . = ALIGN(8); project_ram = .; *(.data* .sdata* .got*) }
    .bss . : { *(EXCLUDE_FILE(*harness.o) .bss* EXCLUDE_FILE(*harness.o) .sbss*) *(COMMON) project_ram_end = .; }
    .harness_bss . (NOLOAD) : { KEEP(*harness.o(.bss* .sbss*)) ram_end = .; }
    .stack STACK_START (NOLOAD) : { stack_bottom = .; . += STACK_BYTES; stack_top = .; }
}
