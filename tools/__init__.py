"""Checks that the Makefile runs."""
