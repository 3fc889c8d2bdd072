"""For each reason of a verdict: what to deploy, and the step that would settle or improve it."""

from typing import NamedTuple

from steercurve.analysis.verdict.result import Reason


class Wording(NamedTuple):
    """Both are filled in by `summary`. An `aim` is such as 'more answers that are "formal"'."""

    advice: str
    step: str


NO, NOT_YET = "Don't deploy the vector:", "Don't deploy the vector yet:"
SEEMS = f"{NOT_YET} it seems to give {{aim}}, but"
TRY_IT = "try your own prompts with `steercurve ask {run} 'PROMPT'`"
LABEL = "mark some answers yourself with `steercurve label {run}`"
OTHER_LAYERS = "sweep other layers, as with `layers: auto` in the sweep file"
OTHER_TRAINING = "train the vector on more or longer example answers, and sweep again"
SMALLER = "sweep again with smaller `alphas`"
MORE_ITEMS = "sweep again with about {items} prompts in the data that the sweep file names under `target`"
MORE_PAIRS = "build the vector from more example pairs, and sweep again"
DESCRIBE = "sweep again with the behaviour in words under `describe`, so that answers are judged"

WORDINGS: dict[Reason, Wording] = {
    "passed": Wording("Deploy the vector on {model} at {setting}: it gives {aim}, within the cost budget.", TRY_IT),
    "over-budget": Wording(
        f"{NO} it gives {{aim}}, as you want, but only at a cost over the budget.",
        "read the answers in report.html, and if they are worth the cost, sweep again with {budget}",
    ),
    "breaks-in-talk": Wording(
        f"{NO} it gives {{aim}}, as you want, but replies loop or turn to nonsense in longer conversations.",
        OTHER_LAYERS,
    ),
    "loss": Wording(
        f"{NO} you want {{aim}}, and it does the opposite.",
        "check that its positive and negative examples aren't swapped",
    ),
    "text-unmeasured": Wording(
        "Only try the vector, at {setting}: the model's probabilities shift towards {aim}, "
        "but no written answer was checked.",
        DESCRIBE,
    ),
    "text-unconfirmed": Wording(
        f"{NOT_YET} the model's probabilities shift towards {{aim}}, but its written answers don't confirm that.",
        "sweep again with stronger `alphas`, or more prompts under `target`",
    ),
    "no-gain": Wording(f"{NO} you want {{aim}}, and no setting of it makes a difference that matters.", OTHER_LAYERS),
    "no-target": Wording(f"{NOT_YET} the sweep has no target, so nothing shows what it is good for.", DESCRIBE),
    "judge-failed": Wording(
        f"{NOT_YET} the judge model that should show whether it gives {{aim}} failed its test.", LABEL
    ),
    "judge-unproven": Wording(
        f"{NOT_YET} it isn't seen to give {{aim}}, though the judge model that reads them may be missing some.", LABEL
    ),
    "no-wanted-alpha": Wording(
        f"{NOT_YET} you want {{aim}}, and it was never tried in that direction.",
        "sweep again with a {wanted} number in `alphas`",
    ),
    "invalid-baseline": Wording(
        f"{NOT_YET} even without it, some of the model's scores are not finite.",
        "if `model.dtype` is float16, which overflows, sweep again with bfloat16 or float32",
    ),
    "nothing-sound": Wording(f"{NO} every strength that might give {{aim}} breaks the model's answers.", SMALLER),
    "too-few-items": Wording(
        f"{NOT_YET} these prompts don't show that it gives {{aim}}, though more might.", MORE_ITEMS
    ),
    "rarely-steered": Wording(
        f"{NOT_YET} it isn't seen to give {{aim}}, but most of the target's prompts didn't meet the condition.",
        "sweep again with prompts under `target` that are like the positives of `when`",
    ),
    "like-random": Wording(f"{NO} it seems to give {{aim}}, but random vectors do as well.", OTHER_LAYERS),
    "near-random": Wording(
        f"{SEEMS} a few random vectors do as well.", "sweep again with a higher `controls.rank_draws`"
    ),
    "damage": Wording(f"{NO} it seems to give {{aim}}, but so does its opposite, which is a sign of damage.", SMALLER),
    "sign-unclear": Wording(f"{SEEMS} its opposite isn't clearly different, so that may be damage.", MORE_ITEMS),
    "no-sound-mirror": Wording(
        f"{SEEMS} its opposite breaks the answers, so damage can't be ruled out.",
        "sweep again with a smaller {opposite} number in `alphas`",
    ),
    "unstable": Wording(f"{SEEMS} the examples that it was built from don't clearly agree on it.", MORE_PAIRS),
    "like-shuffled": Wording(f"{SEEMS} vectors built from muddled examples do as well.", MORE_PAIRS),
    "no-random": Wording(
        f"{SEEMS} without more random vectors to compare it with, that may be chance.",
        "sweep again with `controls: {{random: 4}}`",
    ),
    "no-budget": Wording(f"{SEEMS} no test could show what that costs.", "sweep again with `prose` under `capability`"),
    "no-talk": Wording(f"{SEEMS} it wasn't tried in longer conversations.", "repeat the sweep"),
    "cost-unresolved": Wording(
        f"{NOT_YET} it gives {{aim}}, but its cost may be either side of the budget.",
        "sweep again with more text under `capability`, or accept the cost with {budget}",
    ),
}
