"""Hands the build to CMakeLists.txt. The metadata is in pyproject.toml."""

from setuptools import setup

setup(cmake_source_dir=".")
