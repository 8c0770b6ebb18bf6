"""Bazel only loads this rule; nothing builds it."""

def bzl_library(**_kwargs):
    pass
