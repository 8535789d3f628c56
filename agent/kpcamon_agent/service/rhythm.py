"""When the loop scores, and when it sleeps.

A call of the scorer costs as much as many messages do, and so does waking up. So the loop scores all the
messages of a tick together, and naps between reads while it gathers them.
"""

import math

SHORTEST_TICK = 0.025
LONGEST_TICK = 0.4
TICK_PER_ASSET = 0.005  # waiting gains little where few assets send, and only delays their alarms
SHORTEST_NAP = 0.0005
# A message with no time of its own gets the time at which it is read. So the loop may leave the socket
# alone, to nap or to score a tick's messages, for only a small share of a model's step.
TICK_PER_STEP = 0.4
NAP_PER_STEP = 0.1
# By QoS. The socket's buffer holds QoS 0 messages during a nap. At QoS 1 a broker may stop after as few
# as 10 that are unacknowledged, and then fills a short queue of its own.
LONGEST_NAP = {0: 0.1, 1: 0.02}
CROWD = {0: 256, 1: 10}  # so many messages after one nap mean that it may have held the broker up


class Rhythm:
    def __init__(self, shortest_period: float, qos: int) -> None:
        self.tick_ends = -math.inf
        self._longest_tick = min(shortest_period * TICK_PER_STEP, LONGEST_TICK)
        self._longest_nap = min(shortest_period * NAP_PER_STEP, LONGEST_NAP[qos])
        self._nap = self._longest_nap
        self._crowd = CROWD[qos]

    def start_tick(self, now: float, assets: int) -> None:
        self.tick_ends = now + max(min(assets * TICK_PER_ASSET, self._longest_tick), SHORTEST_TICK)

    def nap(self, messages: int, now: float) -> float:
        """Seconds to sleep after a read that gave so many messages. Naps shorten as traffic thickens."""
        if messages >= self._crowd:
            self._nap = max(self._nap / 4, SHORTEST_NAP)
            return 0.0
        if messages < self._crowd / 2:
            self._nap = min(self._nap * 2, self._longest_nap)
        return max(min(self._nap, self.tick_ends - now), 0.0)
