"""What a run shows: the setting that it picks, the tests of that setting, and the words for it."""
