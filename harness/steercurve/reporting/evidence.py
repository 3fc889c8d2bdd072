"""Tables of what stands behind a verdict: the direction, its pairs, single items and the run's provenance."""

from steercurve.analysis.run import AnalysedRun
from steercurve.analysis.verdict import phrases
from steercurve.analysis.verdict.result import Estimate, Verdict
from steercurve.core.manifest import GateInfo, Manifest, VectorInfo
from steercurve.core.vector import SteeringVector
from steercurve.reporting.escaping import one_line
from steercurve.reporting.tables import Column, Table, decimal_text

GATE_HEADINGS = {
    "split_half_cos": "split-half\ncosine",
    "null_975": "null\n97.5%",
    "heldout_auc": "held-out\nshare",
    "d_prime": "d′",
}


def vector_tables(info: VectorInfo, vector: SteeringVector) -> list[Table]:
    """The direction at each layer, then the audit of the pairs and the cosines with nuisance directions."""
    layers, gates = vector.layers, [info.gates.get(layer) for layer in vector.layers]
    first = Column("layer", list(map(str, layers)))
    directions = [
        first,
        Column("raw\nlength", [f"{vector.raw_norms[layer]:.4g}" for layer in layers]),
        Column("residual\nnorm", [decimal_text(vector.residual_norms.get(layer), "", ".4g") for layer in layers]),
        *(
            Column(heading, [decimal_text(getattr(gate, field)) if gate else "" for gate in gates])
            for field, heading in GATE_HEADINGS.items()
        ),
        Column("gate", [_gate_text(gate) if gate else "" for gate in gates], numeric=False),
    ]
    audit = [
        (check.name, "flagged", check.size, check.example or "")
        if check.flagged
        else (check.name, "clean", check.size, "")
        for check in info.audit
    ]
    source = one_line(info.source)
    if info.groups:
        source += ", {} texts against {}".format(*info.groups)
    elif info.pairs:
        source += f", {info.pairs} pairs"
    tables = [Table(f"Vector from {source}", directions)]
    if audit:
        title = f"Confound audit of the {'groups' if info.groups else 'pairs'}"
        tables.append(Table.of_text(title, ["check", "result", "size", "example"], audit))
    for title, named in (("between the parts", info.part_cosines), ("with nuisance directions", info.nuisance_cosines)):
        if cosines := [Column(one_line(name), [decimal_text(named[name].get(at)) for at in layers]) for name in named]:
            tables.append(Table(f"Cosine {title}", [first, *cosines]))
    return [table.without_blank_columns() for table in tables]


def _gate_text(gate: GateInfo) -> str:
    return ("passed" if gate.passed else "failed") + ("" if gate.trusted else ", too few pairs")


def example_table(run: AnalysedRun) -> Table:
    """The deciding target's first prompts, each answered unsteered and at the verdict's setting."""
    verdict, rows = run.verdict, []
    for example in verdict.examples:
        rows.append(("prompt", example.prompt, ""))
        before, after = (_score_text(score, verdict) for score in example.scores)
        rows.append(("before", example.unsteered, before))
        rows.append(("after", example.steered, after))
    metric = verdict.answers.metric if verdict.answers else ""
    return Table.of_text("The target's first answers, before and after steering", ["", "text", one_line(metric)], rows)


def _score_text(score: float | None, verdict: Verdict) -> str:
    if score is not None and verdict.answers and verdict.answers.is_count:
        return "yes" if score else "no"
    return decimal_text(score, "missing", ".3g")


def reliability_table(run: AnalysedRun) -> Table:
    rows = []
    if reliability := run.verdict.reliability:
        by_label = {f"answer {label}": slopes for label, slopes in reliability.by_label.items()}
        for name, slopes in {"all": reliability.overall, **by_label}.items():
            mean = phrases.amount(slopes.mean, reliability.unit)
            rows.append((name, str(slopes.items), mean, _share_text(slopes.wrong_way)))
    return Table.of_text("Item by item", ["items", "number", "mean slope per unit of α", "move the wrong way"], rows)


def _share_text(share: Estimate) -> str:
    return "{} [{}, {}]".format(*(decimal_text(part, form=".0%") for part in (share.value, share.low, share.high)))


def provenance_table(manifest: Manifest) -> Table:
    model = manifest.model
    rows = [
        ("Created", manifest.created),
        ("Model", ", ".join(filter(None, [model.name, model.revision, model.dtype, model.device]))),
        ("Weights hash", model.weights),
        ("Vector", f"{manifest.vector.source}, hash {manifest.vector.fingerprint}"),
        ("Steering", f"{manifest.method}, at {manifest.positions} positions, α in {manifest.alpha_unit} units"),
        *([("When", f"read at block {when.block}. {when.test_text}")] if (when := manifest.when) else []),
        *((f"Eval {info.name}", f"{info.kind}, {info.items} items from {info.source}") for info in manifest.evals),
        *(
            (f"Judge of {info.name}, {metric.name}", f"{metric.judge.judge} {phrases.judge_test(metric.judge)}")
            for info in manifest.evals
            for metric in info.metrics
            if metric.judge
        ),
        ("Seed", str(manifest.seed)),
        ("Inputs hash", manifest.inputs),
        ("Versions", ", ".join(f"{name} {version}" for name, version in manifest.versions.items())),
    ]
    return Table.of_text("What was run", ["", ""], rows)
