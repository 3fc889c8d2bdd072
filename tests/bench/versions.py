"""This checkout against another, in processor time on one thread: versions.py OTHER_CHECKOUT DATA [CASE...]

The cases have fewer items than in run.py. Exits 1 if the two versions' numbers or texts differ.
"""

import sys
import time
from functools import partial
from pathlib import Path

import cases
import ours
import transformers.models.llama.modeling_llama  # noqa: F401  (once, and not in every job)
from turns import in_turns, matrix_limit


def run_this(case, data):
    with ours.timing(["steercurve.sweeps.answerer.drop_wrong_shortcuts"], time.process_time) as checks:
        return ours.run_case(case, data, time.process_time) | {"check": sum(checks)}


def run_other(checkout, case, data):
    sys.path.insert(0, str(Path(checkout, "harness")))
    import steercurve

    assert Path(steercurve.__file__).is_relative_to(checkout), f"{checkout} has no harness/steercurve"
    return ours.run_case(case, data, time.process_time)


def main(checkout, data, *names):
    [limit], all_agree = in_turns([partial(matrix_limit, time.process_time)]), True
    print(f"matrix products at up to {limit / 1e9:.1f} GFLOP/s", flush=True)
    for name in names or cases.CASES:
        case = cases.with_few_items(name)
        this, other = in_turns([partial(run_this, case, data), partial(run_other, checkout, case, data)])
        agrees, agreement = ours.agreement(this["values"], other["values"])
        all_agree &= agrees
        print(f"{name:<18} {other['seconds']:.1f} s before, {agreement}")
        for label, seconds in (("now", this["seconds"]), ("with its self-check kept", this["seconds"] - this["check"])):
            print(f"  {label}: {other['seconds'] / seconds:.2f}x ({seconds:.1f} s)")
        print(f"  {this['operations'] / this['seconds'] / limit:.0%} of the limit", flush=True)
    sys.exit(0 if all_agree else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
