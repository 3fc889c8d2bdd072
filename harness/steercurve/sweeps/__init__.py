"""Planning and running a sweep: the cache, the run folder and the executors."""
