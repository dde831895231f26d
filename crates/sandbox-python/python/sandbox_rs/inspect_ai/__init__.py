"""Inspect's sandbox provider: `sandbox="sandbox-rs"`. Inspect finds it by its entry point."""

from ._environment import Environment

__all__ = ["Environment"]
