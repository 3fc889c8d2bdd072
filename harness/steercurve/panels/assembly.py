"""From a spec's three panels to evals."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

from steercurve.core.errors import InputError
from steercurve.core.items import Groups, ItemSet
from steercurve.core.manifest import Finding, Panel
from steercurve.data.load import load_choices, load_contrast, load_prompts
from steercurve.directions.source import VectorSource
from steercurve.methods.method import Recipe
from steercurve.panels.base import Eval, Placement
from steercurve.panels.described import (
    answer_limit,
    described_eval,
    described_prompts,
    instruction_contrast,
    instruction_prompts,
    instruction_scorer,
    instruction_sides,
    text_eval,
    with_description,
)
from steercurve.panels.fewshot import with_examples
from steercurve.panels.generate import Generation
from steercurve.panels.judges.sides import Sides, paired_sides
from steercurve.panels.likelihood import Choice, Contrast
from steercurve.panels.lm_eval.suite import lm_eval_evals
from steercurve.panels.perplexity import Perplexity
from steercurve.panels.review import Review
from steercurve.spec.library import LocatedEval, built_in, resolve
from steercurve.spec.sections import EvalSpec

DEFAULT_CAPABILITY = ("prose", "easy-questions")
HELD_OUT_NAME = "held-out"


@dataclass(frozen=True)
class Panels:
    evals: list[Eval]
    findings: list[Finding]


def assemble(recipe: Recipe, review: Review) -> Panels:
    """A panel that the spec leaves out gets its defaults, and a probe of the target behaviour is left out."""
    spec, source, axis = recipe.spec, recipe.source, recipe.axis
    behaviour, held_out = source.behaviour, source.held_out
    instruction, encoder = source.instruction if spec.target is None else None, recipe.checkpoint.encoder

    def listed(given: list[EvalSpec] | None, defaults: list[str], is_probe: bool = False) -> list[LocatedEval]:
        entries = [EvalSpec(use=name) for name in defaults] if given is None else given
        return [one for entry in entries for one in resolve(entry, spec.folder, "probes" if is_probe else "evals")]

    def generation_config() -> dict[str, object]:
        return dict(recipe.checkpoint.model.module.generation_config.to_diff_dict())

    def placed(located: LocatedEval, panel: Panel) -> Placement:
        known = _known_sides(located, panel, source)
        return Placement(
            located, panel, encoder, axis.positions, spec.seed, review, axis.want, known, generation_config
        )

    target = listed(spec.target, [str(spec.vector.behaviour)] if behaviour else [])
    capability = listed(spec.capability, list(DEFAULT_CAPABILITY))
    probes = listed(spec.probes, list(built_in("probes")), is_probe=True)
    steered = {name.casefold() for one in target for name in one.behaviours}
    steered |= {behaviour.name.casefold()} if behaviour else set()
    left_out = sorted({one.behaviours[0] for one in probes if steered & set(map(str.casefold, one.behaviours))})

    with_text = next((one for one in target if one.spec.kind == "generate"), None)
    if spec.describe and with_text:
        target[target.index(with_text)] = with_description(with_text, spec.describe)

    evals = [built for one in target for built in _build(placed(one, "target"))]
    if instruction:
        scorer, limit = instruction_scorer(instruction, review), answer_limit(instruction, encoder)
        text = placed(text_eval(scorer, spec.folder, max_new_tokens=limit), "target")
        evals.append(Generation(text, instruction_prompts(instruction)))
        held_out = instruction_contrast(instruction, encoder)
    if held_out is not None:
        split_off = LocatedEval(HELD_OUT_NAME, EvalSpec(use=HELD_OUT_NAME), spec.folder, (HELD_OUT_NAME,))
        evals.append(Contrast(placed(split_off, "target"), held_out))
    if spec.describe and not with_text and not instruction:
        own = [ItemSet(one.source, one.items) for one in evals if isinstance(one, Contrast)]
        prompts = described_prompts(own, source.origins, spec.seed)
        evals.append(Generation(placed(described_eval(spec.describe, spec.folder), "target"), prompts))
    evals += [built for one in capability for built in _build(placed(one, "capability"))]
    probes = [one for one in probes if one.behaviours[0] not in left_out]
    evals += [built for one in probes for built in _build(placed(one, "off_target"))]
    if not evals:
        raise InputError("every panel is turned off; give at least one of 'target', 'capability' and 'probes'")
    [(name, uses)] = Counter(one.name for one in evals).most_common(1)
    if uses > 1:
        raise InputError(f"{uses} evals are named '{name}'; give each its own 'name'")
    message = "The probe '{}' measures the target behaviour itself, so it was left out."
    findings = [Finding(kind="note", name=name, message=message.format(name)) for name in left_out]
    for one in source.instructions:
        if one.rubric and not instruction_scorer(one, review).rubric:
            message = (
                f"The judge can't follow the rubric of '{one.name}', so it looks for '{one.criterion}' answers. "
                "To use the rubric, name a chat model with 'judge'."
            )
            findings.append(Finding(kind="note", name="rubric", message=message))
    return Panels(evals, findings + [finding for one in evals for finding in one.findings()])


def _known_sides(located: LocatedEval, panel: Panel, source: VectorSource) -> Sides | None:
    """A library folder's judges look for its own behaviour, and a target that is written out for the vector's."""
    if not any(scorer.judge or scorer.rubric for scorer in located.spec.scorers):
        return None
    contrast, is_vectors = located.contrast, source.behaviour and source.behaviour.folder == located.folder
    if contrast and contrast.data and not is_vectors:
        items = load_contrast(contrast.data, located.folder, prompt=contrast.prompt).items
        return paired_sides(f"the items of '{contrast.name}'", items)
    if panel == "target" and source.instruction:
        return instruction_sides(source.instruction)
    if panel == "target" and isinstance(groups := source.material, Groups):
        return paired_sides("the two groups", groups.matched()[: min(groups.sizes)])
    if panel == "target" and isinstance(source.material, ItemSet):
        return paired_sides("the pairs", source.material.items)
    return None


def _build(placement: Placement) -> list[Eval]:
    located, spec, seed = placement.located, placement.located.spec, placement.seed
    if spec.data is None:
        return lm_eval_evals(placement)
    if spec.kind == "perplexity":
        return [Perplexity(placement, spec.data)]
    if spec.kind == "generate":
        markings = {scorer.answer for scorer in spec.scorers if scorer.answer}
        if "letter" in markings and len(markings) > 1:
            raise InputError(f"eval '{located.name}' marks both letters and texts; give the letters their own eval")
        answered = partial(load_prompts, answers="letter" if "letter" in markings else "text")
        return [Generation(placement, *with_examples(answered if markings else load_prompts, located, seed, answered))]
    if spec.kind == "choice":
        return [Choice(placement, *with_examples(partial(load_choices, prompt=spec.prompt), located, seed))]
    return [Contrast(placement, *with_examples(partial(load_contrast, prompt=spec.prompt), located, seed))]
