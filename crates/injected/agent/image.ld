/* A flat image, with no writable part. The address is given on the command line. */
ENTRY(cordon_agent_start)
SECTIONS
{
    . = CODE;
    .text : { KEEP(*(.text.start)) *(.text .text.*) *(.rodata .rodata.*) *(.data.rel.ro .data.rel.ro.*) *(.got .got.*) }
    .data : { *(.data .data.* .bss .bss.*) }
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table* .note.* .comment) }
}
ASSERT(SIZEOF(.data) == 0, "the agent keeps its state in its control block")
