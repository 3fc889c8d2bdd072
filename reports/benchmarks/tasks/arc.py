"""The file has one split, so its first rows serve as the examples."""

EXAMPLES = 6  # lm-eval draws one more than it shows, where examples and questions share a split


def examples(rows):
    return rows.take(EXAMPLES)


def after_examples(rows):
    return rows.skip(EXAMPLES)
