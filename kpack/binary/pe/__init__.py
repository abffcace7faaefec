"""64-bit PE files: DLLs and programs for Windows."""
