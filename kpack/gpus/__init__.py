"""What kpack knows about GPUs. Nothing here imports a third-party library."""
