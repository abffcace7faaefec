"""Judges of finished work: `verify` for wheels, `doctor` for environments."""
