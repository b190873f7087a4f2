"""Works on several items at once, and gives their results in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from cudascale.video.runtime.tasks import Channel, TaskGroup


def in_parallel[Item, Result](
    items: Iterable[Item], work: Callable[[Item], Iterable[Result]], jobs: int, ahead: int, tasks: TaskGroup
) -> Iterator[Result]:
    """Up to `jobs` items are under way, and each may be `ahead` results in front of the consumer."""

    def fill(item: Item, results: Channel[Result]) -> None:
        for result in work(item):
            results.put(result, 1)
        results.close()

    under_way: deque[Channel[Result]] = deque()
    for item in items:
        if len(under_way) == jobs:
            yield from under_way.popleft()
        under_way.append(Channel(tasks, ahead))
        tasks.start(partial(fill, item, under_way[-1]))
    while under_way:
        yield from under_way.popleft()
