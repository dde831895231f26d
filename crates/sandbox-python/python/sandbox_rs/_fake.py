"""The in-memory runtime."""

from collections.abc import Callable

from . import _arguments, _native


class Fake:
    """A runtime in memory, for your own tests: `Sandbox.open(fake=fake)` runs nothing for real.

    With it, no settings file or `SANDBOX_` variable is read.
    """

    def __init__(self) -> None:
        self._native = _native.Fake()

    def respond(self, responder: Callable[[str], tuple[int, str | bytes]]) -> None:
        """Has `responder` give each script's exit code and stdout. It runs on another thread."""
        if not callable(responder):
            raise _arguments.wrong_type("responder", "a function", responder)

        def answer(script: str) -> tuple[int, bytes]:
            exit_code, stdout = responder(script)
            return exit_code, _arguments.data("the responder's stdout", stdout)

        self._native.respond(answer)

    def commands(self) -> list[str]:
        """Every script that has run, in order."""
        return self._native.commands()

    def stop_all(self) -> None:
        """Stops every sandbox behind its user's back."""
        self._native.stop_all()

    def remove_all(self) -> None:
        """Removes every sandbox behind its user's back."""
        self._native.remove_all()

    def lose_next_command(self) -> None:
        """Cuts the connection once the next command has started, so its outcome is unknown."""
        self._native.lose_next_command()

    def set_unavailable(self, unavailable: bool) -> None:
        """Takes the engine down, or brings it back."""
        self._native.set_unavailable(_arguments.switch("unavailable", unavailable))
