"""`make gpu`: run kernels from each form of a wheel, and check their results on the CPU."""
