"""From a kernel to its launch: the driver, streams, scratch memory, faults and replay."""
