"""A spec with all that it names read and checked, as far as that is possible without the model's weights."""

from dataclasses import dataclass
from typing import Any, Self

from steercurve.data.heldout import check_held_out
from steercurve.engine.requests import Request
from steercurve.errors import InputError
from steercurve.manifest import Confound, Finding
from steercurve.methods import prepare
from steercurve.methods.method import Axis, Recipe
from steercurve.panels.assembly import assemble
from steercurve.panels.base import Eval
from steercurve.panels.likelihood import Contrast
from steercurve.spec import Controls, Spec
from steercurve.vectors.audit import audit_target_length
from steercurve.vectors.construction import Construction
from steercurve.vectors.formats import VectorFile

DEFAULT_RANDOM_DRAWS = 4
MOST_SETTINGS = 1_000_000


@dataclass(frozen=True)
class Study:
    recipe: Recipe
    controls: Controls
    instruction: str | None
    evals: list[Eval]
    requests: dict[tuple[str, str | None], list[Request]]  # by eval and instruction
    findings: list[Finding]

    @classmethod
    def of(cls, spec: Spec, model: Any = None, tokenizer: Any = None) -> Self:
        recipe = prepare(spec, model, tokenizer)
        construction, checkpoint, axis = recipe.construction, recipe.checkpoint, recipe.axis
        controls = spec.controls or Controls(random=DEFAULT_RANDOM_DRAWS)
        _check_grid(len(recipe.layers), axis.alphas, controls)

        panels = assemble(spec, construction.behaviour, construction.held_out, checkpoint.encoder, axis.positions)
        origins, instruction = construction.origins, _instruction(spec, construction, axis)
        for one in panels.evals:
            check_held_out(f"eval '{one.name}' ({one.source})", one.texts(), origins, construction.source)
        requests = {(one.name, text): list(one.requests(text)) for one in panels.evals for text in {None, instruction}}
        return cls(recipe, controls, instruction, panels.evals, requests, panels.findings)

    @property
    def target(self) -> Eval | None:
        """The eval whose headline metric is the gain."""
        return next((one for one in self.evals if one.panel == "target"), None)

    def outline(self) -> str:
        """What is about to run, for a person who is waiting."""
        recipe = self.recipe
        model, material = recipe.checkpoint.info, recipe.construction.material
        if isinstance(material, VectorFile):
            origin = material.note
        else:
            held_out = recipe.construction.held_out
            origin = f"{len(material.items)} pairs" + (f", with {len(held_out.items)} held out" if held_out else "")
        return (
            f"Model: {model.name} ({model.dtype}, {model.device})\n"
            f"Vector: {recipe.construction.source}: {origin}; positions: {recipe.axis.positions}\n"
            f"Sweep: {len(recipe.layers)} layer(s) by {len(recipe.axis.alphas)} alphas, on {len(self.evals)} eval(s)"
        )

    def audit_target(self) -> list[Confound]:
        if not isinstance(self.target, Contrast):
            return []
        return [audit_target_length(self.target.items, self.recipe.checkpoint.encoder.count)]


def _instruction(spec: Spec, construction: Construction, axis: Axis) -> str | None:
    own = None
    if construction.behaviour is not None:
        contents = construction.behaviour.contents
        own = contents.instruction if axis.want == "more" else contents.opposite_instruction
    if spec.controls is None:
        return own
    if spec.controls.prompt is True and own is None:
        raise InputError("controls.prompt: only a behaviour brings its own instruction; write the instruction out")
    return own if spec.controls.prompt is True else spec.controls.prompt or None


def _check_grid(layers: int, alphas: list[float], controls: Controls) -> None:
    directions = 1 + controls.shuffled + (max(controls.random, controls.rank_draws) if controls.random else 0)
    if (settings := layers * len(alphas) * directions) > MOST_SETTINGS:
        raise InputError(
            f"{layers} layers by {len(alphas)} alphas by {directions} directions make {settings:,} settings, "
            f"and the limit is {MOST_SETTINGS:,}; use fewer"
        )
    if stray := sorted(set(controls.random_alphas or []) - set(alphas)):
        raise InputError(f"controls.random_alphas: {stray[0]} is not among the sweep's alphas; choose from {alphas}")
