"""For a plan: the parts that a build will link to equal files in place of encoding them."""

from dataclasses import replace
from typing import Any

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import BadInput, Filtered
from robo_assets.engine.planning.decisions import Decision
from robo_assets.engine.planning.recipes import Recipes
from robo_assets.engine.planning.sharing import SharedFiles, content_key, keys_of, stale_keys
from robo_assets.engine.planning.survey import Survey
from robo_assets.engine.step import Step


class LinkForecast:
    """Of one step that `shares_files`. It is asked about each pending item once."""

    def __init__(self, dataset: AnyDataset, step: Step[Any], recipes: Recipes) -> None:
        self._step, self._recipes = step, recipes
        steps = dataset.steps()
        first_sharing = next(number for number, each in enumerate(steps) if each.shares_files)
        self._reading_steps = [each.name for each in steps[:first_sharing]]
        self._built = SharedFiles(dataset.layout, step.name)
        self._planned: set[int] = set()

    def linked_share(self, survey: Survey, decision: Decision) -> float:
        """Of the item's stale parts. It is 0 until the steps that read the item have found what it holds."""
        if any(decision.id in survey.open[name] for name in self._reading_steps):
            return 0
        decision = decision if decision.parts else self._described(survey, decision)
        published = survey.ledgers[self._step.name].entry(decision.id).published
        # A part that is stale although its own receipt is equal has lost its files.
        lost = {content_key(receipt.part, receipt.recipe, receipt.values) for receipt in published}
        linked = 0
        for name, key in stale_keys(decision, self._recipes).items():
            is_built = key not in lost and any(each in self._built for each in keys_of(decision, name, self._recipes))
            linked += is_built or key in self._planned
            self._planned.add(key)
        return linked / max(1, len(decision.stale))

    def _described(self, survey: Survey, decision: Decision) -> Decision:
        """For an item that the survey did not describe, because it is new in the step before."""
        steps = {name: survey.ledgers[name].built(decision.id) for name in self._reading_steps}
        upstream = {name: built for name, built in steps.items() if built}
        if decision.item is None or len(upstream) < len(steps):
            return decision
        try:
            parts = self._step.describe(decision.item, upstream)
        except (Filtered, BadInput):
            return decision
        return replace(decision, parts=parts, stale=list(parts))
