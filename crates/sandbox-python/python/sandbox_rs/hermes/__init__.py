"""Hermes Agent's plug-in. With `sandbox_rs` in `plugins.enabled`, its tools act in a sandbox."""

from typing import Any

__all__ = ["register"]


def register(ctx: Any) -> None:
    """Hermes calls this when it loads the plug-in."""
    if hasattr(ctx, "register_terminal_environment_provider"):
        from ._provider import Provider

        ctx.register_terminal_environment_provider(Provider())
    else:
        from ._wrapping import replace_docker_backend

        replace_docker_backend(ctx)
