"""Work on several threads whose last step must happen in order."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Prepared = TypeVar("Prepared")


def process_in_order(
    items: Iterator[Item],
    prepare: Callable[[Item], Prepared],
    finish: Callable[[Prepared], None],
    threads: int,
) -> None:
    """Runs `prepare` on the items in parallel, and `finish` on the results in their order.

    One thread does both for an item, so that the item stays in that core's cache.
    The calling thread is one of the `threads`. After an exception, no further item is taken.
    """
    taking, failed = threading.Lock(), threading.Event()
    previous = threading.Event()
    previous.set()

    def take_one() -> bool:
        nonlocal previous
        done = threading.Event()
        try:
            with taking:
                if failed.is_set() or (item := next(items, None)) is None:
                    return False
                before, previous = previous, done
            prepared = prepare(item)
            before.wait()
            finish(prepared)
        except BaseException:
            failed.set()
            raise
        finally:
            done.set()
        return True

    def work() -> None:
        while take_one():
            pass

    if take_one():  # most input is too small for a single item, and needs no thread
        with ThreadPoolExecutor(threads) as pool:
            helpers = [pool.submit(work) for _ in range(threads - 1)]
            work()
        for helper in helpers:
            helper.result()
