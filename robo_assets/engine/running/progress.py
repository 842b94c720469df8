"""How a build tells whoever is watching how it is going."""


class Progress:
    """Ignores everything. Override what you show. Called from the thread that runs the build."""

    def advance(self, step: str, items: int) -> None:
        """This many more items that were pending have been dealt with."""

    def note(self, text: str) -> None:
        """Something worth a line, such as a wait for a GPU."""
