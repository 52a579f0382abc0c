"""What the queue's tests share."""

import pickle


def produce(queue, passes, rows):
    for number in range(passes):
        for i in range(rows):
            queue.put((number, i))
        queue.end()


def copy_of(queue):
    return pickle.loads(pickle.dumps(queue))
