"""Scan, plan, write and check: the steps that every command shares."""
