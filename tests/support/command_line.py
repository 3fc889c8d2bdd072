"""What a refused command must look like."""


def assert_refused(result, words):
    status, out, err = result
    assert (status, out, len(err.splitlines())) == (2, "", 1), err
    assert words in err
