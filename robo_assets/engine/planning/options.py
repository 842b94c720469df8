"""What the user allows or asks of one build. None of it shapes an output."""

from dataclasses import dataclass

from robo_assets.engine.planning.decisions import Decision


@dataclass(frozen=True)
class Options:
    force: bool = False
    """Rebuild what is current too, and try rejected items again."""
    replace: bool = False
    """Redo costly or adopted outputs whose recipe has changed."""
    adopt: bool = False
    """Check files that the ledger never claimed: keep the sound ones and retire the rest."""
    retire_missing: bool = False
    """Retire the outputs of raw data that has vanished."""
    items: frozenset[str] | None = None
    """Build these items only, and retire nothing."""

    def covers(self, item: str) -> bool:
        return self.items is None or item in self.items

    def allows(self, decision: Decision) -> bool:
        return (self.adopt or not decision.foreign) and (self.replace or not decision.replaces_costly)
