"""What a release holds beside its kernels, and what an index will accept of it."""
