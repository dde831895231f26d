"""The classes whose methods wait. Edit them in `_asyncio`: `_blocking` is generated."""
