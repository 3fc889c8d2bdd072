"""One sitting of `label`: getting labels for a finished run, and marking it by them."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from rich.console import Console

from steercurve.analysis.ruler import labelled_target, target_answers
from steercurve.analysis.run import AnalysedRun
from steercurve.analysis.scores import scores_by_metric
from steercurve.analysis.verdict.deciding import needed_draws
from steercurve.core.errors import InputError
from steercurve.core.labels import Label, printable
from steercurve.core.metric import USUAL_THRESHOLD
from steercurve.panels.judges import from_spec
from steercurve.panels.judges.entailment import EntailmentJudge
from steercurve.panels.judges.judge import Judge
from steercurve.sweeps.asker import DefaultJudge
from steercurve.sweeps.labels.book import LabelBook
from steercurve.sweeps.labels.marking import question_for, scored, with_labels
from steercurve.sweeps.labels.queue import LabelQueue
from steercurve.sweeps.labels.terminal import ask_for_label, introduce, question_about
from steercurve.sweeps.run import Run

Wanted = Callable[[], list[str]]  # the ids of the answers that are still to be labelled, in order


class LabelSession:
    def __init__(self, run: AnalysedRun, default: DefaultJudge) -> None:
        manifest, info = run.manifest, labelled_target(run.manifest)
        if info is None or info.headline.judge is None:
            raise InputError("no target of this run is marked by a judge; add 'describe' to its sweep file, and sweep")
        earlier = manifest.labelling
        self._test = earlier.plain_test if earlier else info.headline.judge
        if not self._test.looks_for:
            raise InputError("an earlier release made this run, and didn't keep all that labels need; repeat its sweep")
        self.run = Run(run.records, run.folder, getattr(run, "method", None))
        self._default = default
        labels, self._carried = (earlier.labels, earlier.carried) if earlier else ([], [])
        answers = target_answers(run.records, info)
        self.texts = {row.id: (printable(row.prompt), printable(row.answer)) for row in answers.itertuples()}
        # The plain judge's, which a carried label brings with it.
        self._scores = dict(answers[["id", "score"]].dropna().itertuples(index=False))
        self._scores |= {label.id: label.score for label in labels}
        # A folder's file has the last word, so deleting it takes its labels back.
        kept = [label for label in labels if not run.folder or label.id in self._carried]
        self.book = LabelBook(run.folder, self._test.looks_for, self.texts, kept)
        self._skipped: set[str] = set()

    def remark(self) -> None:
        """Bring `run` up to date with the labels."""
        labels = [each.model_copy(update={"score": self._scores.get(each.id)}) for each in self.book.labels.values()]
        if self._test.judge == from_spec.DEFAULT_JUDGE:  # which can then score other runs' answers too
            labels = scored(labels, self._test, self._default)
        run = replace(self.run, records=with_labels(self.run.records, labels, self._carried, self._default))
        if run.manifest.labelling and _lacks_controls(run):
            labelling = run.manifest.labelling.model_copy(update={"sweep_command": _sweep_command(run)})
            manifest = run.manifest.model_copy(update={"labelling": labelling})
            run = replace(run, records=replace(run.records, manifest=manifest))
        self.run = run

    def rounds(self) -> Iterator[tuple[str, Wanted]]:
        """Each with its purpose. The run is marked anew before each, since labels may move its claim."""
        while True:
            self.remark()
            queue = self._queue()
            if (first := partial(self._wanted, queue.first))():
                yield "to test the judge, from all settings", first
            elif (for_claim := partial(self._wanted, queue.for_claim))():
                yield "on which the verdict rests", for_claim
            else:
                return

    def wanted_now(self) -> list[str]:
        """Both rounds at once, for a sheet."""
        self.remark()
        queue = self._queue()
        return list(dict.fromkeys([*self._wanted(queue.first), *self._wanted(queue.for_claim)]))

    def ask_person(self, console: Console) -> None:
        question, answered = question_about(self._test), []
        for purpose, wanted in self.rounds():
            introduce(len(wanted()), purpose, self.run.manifest, console)
            while names := wanted():
                choice = ask_for_label(*self.texts[names[0]], question, len(names), console)
                if choice == "stop":
                    self.remark()
                    return
                if choice != "undo":
                    answered.append(names[0])
                    self._give(names[0], None if choice == "skip" else choice == "yes", "the terminal")
                elif answered:
                    undone = answered.pop()
                    self._skipped.discard(undone)
                    self.book.remove(undone)
                    if wanted()[0] != undone:  # it was of the round before
                        break

    def ask_function(self, function: Callable[[str, str], bool | None]) -> None:
        def labels_for(names: Sequence[str]) -> Iterator[tuple[str, bool | None]]:
            for name in names:
                if (label := function(*self.texts[name])) not in (True, False, None):
                    raise InputError(f"the function gave {label!r} for a label; return True, False, or None to skip")
                yield name, None if label is None else bool(label)

        self._ask_all(labels_for, getattr(function, "__name__", "a function"))

    def ask_model(self, judge: Judge) -> None:
        """The run's own threshold was for the run's own judge, so it applies only to a rubric's scale."""
        test = self._test
        if judge.name == test.judge:  # its own marks would pass for labels, and excuse it from its test
            raise InputError(f"'{judge.name}' is this run's judge, and can't check itself; name a stronger model")
        if test.rubric and isinstance(judge, EntailmentJudge):
            raise InputError(f"the entailment model '{judge.name}' can't follow this run's rubric; name a chat model")
        threshold = test.threshold if test.rubric else USUAL_THRESHOLD

        def labels_for(names: Sequence[str]) -> Iterator[tuple[str, bool | None]]:
            questions = {question_for(test, *self.texts[name]): name for name in names}
            with self._default.progress(is_brief=False) as progress:
                scores = progress.track(judge.score(list(questions)), len(names), description="Labelling")
                for question, score in scores:
                    yield questions[question], None if score is None else score > threshold

        self._ask_all(labels_for, judge.name)
        if self._skipped and not any(label.by == judge.name for label in self.book.labels.values()):
            raise InputError(f"'{judge.name}' gave no yes, no or rating that could be read; name another model")

    def _ask_all(self, labels_for: Callable[[Sequence[str]], Iterable[tuple[str, bool | None]]], by: str) -> None:
        for _, wanted in self.rounds():
            while names := wanted():
                for name, label in labels_for(names):
                    self._give(name, label, by)

    def _give(self, name: str, label: bool | None, by: str) -> None:
        prompt, answer = self.texts[name]
        if label is None:
            self._skipped.add(name)
        else:
            self.book.add([Label(id=name, prompt=prompt, answer=answer, label=label, by=by)])

    def _queue(self) -> LabelQueue:
        info = labelled_target(self.run.manifest)
        assert info is not None
        return LabelQueue(self.run, info)

    def _wanted(self, of_queue: Callable[[dict[str, bool]], list[str]]) -> list[str]:
        given = {name: label.label for name, label in self.book.labels.items()}
        return [name for name in of_queue(given) if name not in self._skipped]


def _lacks_controls(run: AnalysedRun) -> bool:
    """A sweep scores random directions, and holds the longer talk, only for the gains that it sees."""
    if run.verdict.verdict == "works":
        return False
    matrices = scores_by_metric(run.items, run.manifest)
    scores = {info.name: matrices[info.panel, info.name, info.headline.name] for info in run.manifest.panel("target")}
    return run.verdict.reason == "no-talk" or any(
        len(scores[need.eval].rows(setting, "random")) < need.draws
        for need in needed_draws(run.records, run.results)
        for setting in need.settings
    )


def _sweep_command(run: AnalysedRun) -> str:
    """`--like` carries the labels and the settings, and the cache has all the other scores."""
    if run.folder is None:
        return "steercurve.sweep(spec, like=run)"
    left_by_find = run.folder / "sweep.yaml"
    file = run.manifest.sweep_file or (str(left_by_find) if left_by_find.exists() else "SWEEP_FILE")
    folder = run.folder if run.folder.name not in ("", "..") else run.folder.resolve()
    return shlex.join(["steercurve", "sweep", file, "--like", str(folder), "--out", f"{folder}-labelled"])
