import gc
import threading

from snapshot._prefetch import ahead


def test_a_loop_that_the_collector_closes_does_not_wait_for_its_threads():
    """It may run under any lock, such as the one that `threading` takes as a thread starts or is joined."""
    lock, has_begun, got_the_lock = threading.Lock(), threading.Event(), []

    def call(task):
        if task:
            has_begun.set()
            got_the_lock.append(lock.acquire(timeout=5))
        return threading.current_thread()

    with lock:
        cycle = [ahead(call, range(2), 1, 1)]
        thread = next(cycle[0])
        cycle.append(cycle)
        assert has_begun.wait(60)
        del cycle
        gc.collect()
    thread.join()
    assert got_the_lock == [True]
