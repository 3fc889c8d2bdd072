"""A spec with all that it names read and checked, as far as that is possible without the model's weights."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from steercurve.core.errors import InputError
from steercurve.core.layers import Layers
from steercurve.core.manifest import Finding, Manifest
from steercurve.core.requests import Request
from steercurve.data.heldout import check_held_out
from steercurve.data.when import WhenPrompts
from steercurve.methods.method import Axis, Recipe
from steercurve.panels.assembly import HELD_OUT_NAME, assemble, known_examples, setup_of
from steercurve.panels.base import Eval
from steercurve.panels.described import instruction_contrast
from steercurve.panels.judges.from_spec import choose_judge
from steercurve.panels.judges.known_examples import KnownExamples
from steercurve.panels.likelihood import Contrast
from steercurve.panels.review import Review
from steercurve.panels.talk import TALK_NAME, longer_talk
from steercurve.sources.source import VectorSource
from steercurve.spec.sections import Controls, Spec

DEFAULT_RANDOM_DRAWS = 4
# A search tries more alphas at the layer where the vector leads, which the random directions don't get at theirs.
# Beating 29 has a chance of 3.3%, and that leaves room under 5% for this small advantage.
SEARCH_RANK_DRAWS = 29
MOST_SETTINGS = 1_000_000


@dataclass(frozen=True)
class Study:
    recipe: Recipe
    controls: Controls
    instruction: str | None  # of the prompt baseline
    evals: list[Eval]
    requests: dict[tuple[str, str | None], list[Request]]  # by eval and instruction
    findings: list[Finding]
    known: dict[str, KnownExamples | None]  # on which judges are tested, by eval
    review: Review
    talk: Eval | None  # the longer conversations, which are held only at a setting that would be recommended
    like: Manifest | None = None  # a run whose settings take the place of the spec's
    when: WhenPrompts | None = None

    @classmethod
    def of(cls, recipe: Recipe, plain: bool = False, like: Manifest | None = None) -> Self:
        spec, source = recipe.spec, recipe.source
        controls = spec.controls or Controls(random=DEFAULT_RANDOM_DRAWS)
        _check_grid(recipe.grid, controls)
        review = review_for(recipe, plain)
        evals, findings = assemble(recipe, review)
        origins = source.origins
        when = WhenPrompts.load(spec.when.positives, spec.when.negatives, spec.folder) if spec.when else None
        instruction = _instruction(spec, source, recipe.axis)
        for evaluation in evals:
            named = f"eval '{evaluation.name}' ({evaluation.source})"
            check_held_out(named, evaluation.texts(), origins, source.name)
            if when:
                check_held_out(named, evaluation.texts(), when.origins, "the files of 'when'")
        known = known_examples(evals, source)
        requests, talk = _requests(evals, instruction), None
        if recipe.checkpoint.encoder.templated:
            try:
                talk = longer_talk(partial(setup_of, recipe, review, "capability"))
                requests |= _requests([talk], instruction)
            except InputError as error:  # as when they don't fit the model's context
                cause = str(error).rsplit("; ", 1)[0]  # the remedy is for a user's own eval
                message = f"Longer conversations weren't tried: {cause}."
                findings.append(Finding(kind="not-measured", name=TALK_NAME, message=message))
                talk = None
        study = cls(recipe, controls, instruction, evals, requests, findings, known, review, talk, like, when)
        if recipe.method.follows_words:
            study._check_words_are_found()
        if recipe.is_search and not like:
            study._check_search()
        return study

    def answered(self, recipe: Recipe) -> Self:
        """With the recipe that holds the model's answers under its instruction, and the contrast made of them."""
        instruction = recipe.source.instruction
        if instruction is None or recipe.spec.target is not None:
            return replace(self, recipe=recipe)
        [draft] = (evaluation for evaluation in self.evals if evaluation.name == HELD_OUT_NAME)
        contrast = Contrast(draft.setup, instruction_contrast(instruction, draft.encoder))
        evals = [contrast if evaluation is draft else evaluation for evaluation in self.evals]
        requests = self.requests | _requests([contrast], self.instruction)
        return replace(self, recipe=recipe, evals=evals, requests=requests)

    def _check_words_are_found(self) -> None:
        for evaluation in self.evals:
            start = evaluation.encoder.before_words(evaluation.templated)
            contexts = (request.context for request in self.requests[evaluation.name, None])
            if evaluation.templated and any(context[: len(start)] != start for context in contexts):
                raise InputError(
                    f"'{self.recipe.method.name}' can't find the user's words behind the system turns of "
                    f"'{evaluation.name}'; remove them, or use model.system"
                )

    @property
    def chooses_layer(self) -> bool:
        """Layers that are listed are all scored in full, and so are a trained vector's."""
        recipe = self.recipe
        is_open = recipe.is_search and not isinstance(recipe.spec.layers, list) and not recipe.source.training
        return is_open and len(recipe.grid) > 1

    @property
    def rank_draws(self) -> int:
        """How many random directions the vector must beat."""
        controls = self.controls
        if not (controls.random and self.target):
            return 0
        needs_margin = self.chooses_layer and "rank_draws" not in controls.model_fields_set
        return max(SEARCH_RANK_DRAWS if needs_margin else controls.rank_draws, controls.random)

    def _check_search(self) -> None:
        recipe = self.recipe
        infos = [evaluation.info for evaluation in self.evals]
        has_perplexity = any(info.panel == "capability" and info.headline.kind == "loss" for info in infos)
        has_contrast = any(info.panel == "target" and info.headline.source == "likelihood" for info in infos)
        if not has_perplexity:
            raise InputError("'auto' searches by what steering costs in perplexity; add 'prose' to 'capability'")
        if self.chooses_layer and not has_contrast:
            raise InputError("a search chooses its layer by likelihood; add a contrast to 'target', or list 'layers'")
        sign = recipe.axis.effect * (1 if recipe.axis.want == "more" else -1)
        alphas = next(iter(recipe.grid.values()))
        if not recipe.spec.finds_alphas and not any(alpha * sign > 0 for alpha in alphas):
            raise InputError(f"no alpha gives {recipe.axis.want} of the behaviour to choose a layer by; add one")

    @property
    def evals_with_talk(self) -> list[Eval]:
        return [*self.evals, self.talk] if self.talk else self.evals

    @property
    def target(self) -> Eval | None:
        """The eval whose headline metric is the gain."""
        return next((evaluation for evaluation in self.evals if evaluation.panel == "target"), None)

    def outline(self) -> str:
        """What is about to run, for a person who is waiting."""
        recipe = self.recipe
        model = recipe.checkpoint.info
        is_search = recipe.is_search and not self.like
        extent = "a search" if is_search else f"{sum(map(len, recipe.grid.values()))} settings"
        return (
            f"Model: {model.name} ({model.dtype}, {model.device})\n"
            f"Vector: {recipe.source.name}: {recipe.source.summary}; positions: {recipe.axis.positions}\n"
            f"Sweep: {extent} in {len(recipe.grid)} layer(s), on {len(self.evals)} eval(s)"
        )


def review_for(recipe: Recipe, plain: bool = False) -> Review:
    return Review(lambda: choose_judge(recipe.spec.judge, recipe.checkpoint, plain))


def _requests(evals: list[Eval], instruction: str | None) -> dict[tuple[str, str | None], list[Request]]:
    return {
        (evaluation.name, asked): list(evaluation.requests(asked))
        for evaluation in evals
        for asked in {None, instruction}
    }


def _instruction(spec: Spec, source: VectorSource, axis: Axis) -> str | None:
    own = source.asking(axis.want)
    if spec.controls is None:
        return own
    if spec.controls.prompt is not True:
        return spec.controls.prompt or None
    if own is None:
        raise InputError(
            "controls.prompt: this vector brings no instruction for what is wanted; write the instruction out"
        )
    return own


def _check_grid(grid: dict[Layers, list[float]], controls: Controls) -> None:
    layers, alphas = len(grid), sorted(set().union(*grid.values()))
    directions = 1 + controls.shuffled + (max(controls.random, controls.rank_draws) if controls.random else 0)
    if (settings := layers * len(alphas) * directions) > MOST_SETTINGS:
        raise InputError(
            f"{layers} layers by {len(alphas)} alphas by {directions} directions make {settings:,} settings, "
            f"and the limit is {MOST_SETTINGS:,}; use fewer"
        )
    if stray := sorted(set(controls.random_alphas or []) - set(alphas)):
        raise InputError(f"controls.random_alphas: {stray[0]} is not among the sweep's alphas; choose from {alphas}")
