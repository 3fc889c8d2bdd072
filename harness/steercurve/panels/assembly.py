"""From a spec's three panels to evals."""

from collections import Counter
from dataclasses import dataclass

from steercurve.core.errors import InputError
from steercurve.core.items import ContrastItem, ItemSet
from steercurve.core.manifest import Finding, Panel
from steercurve.core.setting import Positions
from steercurve.data.load import load_choices, load_contrast, load_prompts
from steercurve.engine.text import Encoder
from steercurve.panels.base import Eval, Placement
from steercurve.panels.generate import Generation
from steercurve.panels.likelihood import Choice, Contrast
from steercurve.panels.perplexity import Perplexity
from steercurve.spec.library import Entry, LocatedEval, built_in, resolve
from steercurve.spec.sections import EvalSpec, Spec

DEFAULT_CAPABILITY = ("prose", "easy-questions")
HELD_OUT_NAME = "held-out"


@dataclass(frozen=True)
class Panels:
    evals: list[Eval]
    findings: list[Finding]


def assemble(
    spec: Spec, behaviour: Entry | None, held_out: ItemSet[ContrastItem] | None, encoder: Encoder, positions: Positions
) -> Panels:
    """A panel that the spec leaves out gets its defaults, and a probe of the target behaviour is left out."""

    def listed(given: list[EvalSpec] | None, defaults: list[str], is_probe: bool = False) -> list[LocatedEval]:
        entries = [EvalSpec(use=name) for name in defaults] if given is None else given
        return [one for entry in entries for one in resolve(entry, spec.folder, "probes" if is_probe else "evals")]

    def placed(located: LocatedEval, panel: Panel) -> Placement:
        return Placement(located, panel, encoder, positions, spec.seed)

    target = listed(spec.target, [str(spec.vector.behaviour)] if behaviour else [])
    capability = listed(spec.capability, list(DEFAULT_CAPABILITY))
    probes = listed(spec.probes, list(built_in("probes")), is_probe=True)
    steered = {name.casefold() for one in target for name in one.behaviours}
    steered |= {behaviour.name.casefold()} if behaviour else set()
    left_out = sorted({one.behaviours[0] for one in probes if steered & set(map(str.casefold, one.behaviours))})

    evals = [_build(placed(one, "target")) for one in target]
    if held_out is not None:
        split_off = LocatedEval(HELD_OUT_NAME, EvalSpec(use=HELD_OUT_NAME), spec.folder, (HELD_OUT_NAME,))
        evals.append(Contrast(placed(split_off, "target"), held_out))
    evals += [_build(placed(one, "capability")) for one in capability]
    evals += [_build(placed(one, "off_target")) for one in probes if one.behaviours[0] not in left_out]
    if not evals:
        raise InputError("every panel is turned off; give at least one of 'target', 'capability' and 'probes'")
    [(name, uses)] = Counter(one.name for one in evals).most_common(1)
    if uses > 1:
        raise InputError(f"{uses} evals are named '{name}'; give each its own 'name'")
    message = "The probe '{}' measures the target behaviour itself, so it was left out."
    return Panels(evals, [Finding(kind="note", name=name, message=message.format(name)) for name in left_out])


def _build(placement: Placement) -> Eval:
    spec, folder = placement.located.spec, placement.located.folder
    assert spec.data is not None
    if spec.kind == "perplexity":
        return Perplexity(placement, spec.data)
    if spec.kind == "generate":
        return Generation(placement, load_prompts(spec.data, folder, limit=spec.limit, seed=placement.seed))
    if spec.kind == "choice":
        return Choice(
            placement, load_choices(spec.data, folder, prompt=spec.prompt, limit=spec.limit, seed=placement.seed)
        )
    return Contrast(
        placement, load_contrast(spec.data, folder, prompt=spec.prompt, limit=spec.limit, seed=placement.seed)
    )
