/* The standard library asks for these tables whatever the flags say, and after LTO every function has one. */
SECTIONS { /DISCARD/ : { *(.eh_frame) *(.gcc_except_table*) } } INSERT AFTER .text;
