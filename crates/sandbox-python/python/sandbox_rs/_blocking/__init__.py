# Written by `cargo xtask docs` from _asyncio/__init__.py.
"""The classes whose methods wait. Edit them in `_asyncio`: `_blocking` is generated."""
