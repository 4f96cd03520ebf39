"""What the operating system and NVIDIA's driver offer."""
