class Scripted:
    """A judge that follows a rule, and remembers what it was asked."""

    name = fingerprint = "scripted"

    def __init__(self, monkeypatch, rule):
        self.rule, self.asked = rule, []
        monkeypatch.setattr("steercurve.sweeps.study.choose_judge", lambda *_: self)

    def score(self, questions):
        for question in questions:
            score = self.rule(question)
            self.asked.append(question)
            yield question, score
