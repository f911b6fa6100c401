"""A cache whose lookups cost what a dictionary's do."""

import threading


class Bounded[Key, Item](dict[Key, Item]):
    """Forgets its oldest entry once it has `capacity` of them."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._lock = capacity, threading.Lock()

    def put(self, key: Key, item: Item) -> Item:
        with self._lock:
            if key not in self and len(self) >= self._capacity:
                del self[next(iter(self))]
            self[key] = item
        return item
