"""Debian's ROCm libraries, and real calls into them on a pretend GPU. No kernel executes."""
