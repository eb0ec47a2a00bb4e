"""What kernels share above the block: global memory, tiles, the mailbox, the look-back and the merge path."""
