import itertools

import pytest
from array_oracle import seeded

from pkport.transforms.program.plan_memory import ALIGNMENT, Lifetime, pack


@pytest.mark.parametrize("case", range(20))
def test_buffers_that_are_live_together_share_no_bytes(case):
    random = seeded("pack", case)
    firsts = sorted(random.integers(0, 12, 30))
    live = {k: Lifetime(first, first + random.integers(4)) for k, first in enumerate(firsts)}
    sizes = {k: int(random.integers(1, 5000)) for k in live}
    places = pack(live, sizes, capacity := 20_000 if case % 2 else 2**62)
    assert case % 2 or places.keys() == live.keys()
    for k, place in places.items():
        assert len(place) >= sizes[k] and place.start % ALIGNMENT == 0 and place.stop <= capacity
    for a, b in itertools.combinations(places, 2):
        if live[a].last >= live[b].first:
            assert places[a].stop <= places[b].start or places[b].stop <= places[a].start


def test_a_chain_needs_room_for_two():
    live = {k: Lifetime(k, k + 1) for k in range(50)}
    places = pack(live, dict.fromkeys(live, 1024))
    assert max(place.stop for place in places.values()) == 2048
