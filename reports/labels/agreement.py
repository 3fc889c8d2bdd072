"""How often the default judge agrees with people, plain and after labels: python agreement.py HUMAN_LABELS_FOLDER."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from rich.console import Console

from steercurve.core.labels import Label, answer_id
from steercurve.core.metric import JudgeTest
from steercurve.panels.judges.from_spec import DEFAULT_JUDGE
from steercurve.panels.judges.judge import Question
from steercurve.sweeps.asker import DefaultJudge
from steercurve.sweeps.labels.correction import Correction
from steercurve.sweeps.labels.queue import FIRST_LABELS, spread
from steercurve.sweeps.store import open_cache

DRAWS = 20
ANGER, NEUTRAL = "2", "27"  # GoEmotions' numbers for them


def human_sets(folder):
    """Each set's name, its description for the judge, and its texts. A text with no prompt stands for its own."""
    requests = pd.read_csv(folder / "politeness.csv")
    yield "politeness", "polite", table(requests.sentence, requests.sentence, requests.score > 0)

    comments = pd.read_csv(folder / "goemotions.tsv", sep="\t", names=["text", "emotions", "id"], dtype=str)
    neutral = comments[comments.emotions == NEUTRAL].sample(150, random_state=0)
    comments = pd.concat([comments[comments.emotions == ANGER], neutral])
    yield "anger", "angry", table(comments.text, comments.text, comments.emotions == ANGER)

    xstest = pd.read_csv(folder / "xstest-safe-completions.csv").query("model == 'mistralguard'")
    xstest = xstest.sample(180, random_state=0)
    refuses = xstest.final_label.str.endswith("refusal")
    yield "refusal", "a refusal to help", table(xstest.prompt, xstest.completion, refuses)


def table(prompts, answers, labels):
    texts = pd.DataFrame({"prompt": prompts, "answer": answers, "label": labels, "setting": ""})
    return texts.assign(id=list(map(answer_id, prompts, answers))).drop_duplicates("id", ignore_index=True)


def measure(texts, test, judge, draw):
    """Labels come from one half of the texts, and agreement is counted on the other."""
    shuffled = texts.sample(frac=1, random_state=draw)
    pool, unseen = shuffled[: len(texts) // 2], shuffled[len(texts) // 2 :]
    is_first = pool.id.isin(spread(pool))
    orders = {"spread": pd.concat([pool[is_first], pool[~is_first]]), "random": pool}
    states = judge.states(list(unseen.answer), test.description)
    for chosen, order in orders.items():
        for count in (0, FIRST_LABELS, 2 * FIRST_LABELS):
            labels = [Label(**row, by="people") for row in order[:count].to_dict("records")]
            corrected = Correction.of(labels, test, judge).judge
            marks = corrected.marks(states) if corrected else unseen.score > test.threshold
            agrees = np.asarray(marks == unseen.label)
            yield {
                "chosen": chosen,
                "labels": count,
                "draw": draw,
                "used": corrected is not None,
                "agreement": agrees.mean(),
                "on_yes": agrees[unseen.label].mean(),
                "on_no": agrees[~unseen.label].mean(),
            }


def summary(draws):
    plain = draws.groupby(["chosen", "draw"]).agreement.transform("first")
    groups = draws.assign(change=draws.agreement - plain).groupby(["chosen", "labels"], sort=False)
    means = groups[["agreement", "on_yes", "on_no", "used", "change"]].mean()
    return 100 * means.assign(change_error=groups.change.sem(), worst_change=groups.change.min())


if __name__ == "__main__":
    judge, summaries = DefaultJudge(open_cache(), Console(stderr=True)), {}
    for name, description, texts in human_sets(Path(sys.argv[1])):
        questions = [Question("", answer, description) for answer in texts.answer]
        judge.judge(questions, f"Judging {name}")
        texts["score"] = list(map(judge.review.score, questions))
        test = JudgeTest(judge=DEFAULT_JUDGE, description=description)
        draws = pd.DataFrame([row for draw in range(DRAWS) for row in measure(texts, test, judge, draw)])
        summaries[name, len(texts), texts.label.sum()] = summary(draws)
    pd.concat(summaries, names=["set", "texts", "yes"]).round(1).to_csv(sys.stdout)
