"""What the host has to hand out: memory, GPUs, ports and disk."""
