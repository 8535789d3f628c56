"""When the loop scores, and when it sleeps. A call of the monitor and a wake-up each cost many messages."""

import math

SHORTEST_TICK, LONGEST_TICK = 0.025, 0.08
TICKS_PER_STEP = 10  # so that a sleep hardly blurs the times of arrival
# The socket's buffer holds QoS 0 during a sleep, but at QoS 1 a broker stops once it has sent a window of
# 10 or more that are unacknowledged. So naps are short there, and end before a window may be full.
QOS_1_NAP = 0.01
CROWDS = 256, 10  # by QoS: messages after one nap that say that sleeping could hold the broker up
AWAKE_SECONDS = 0.2  # after a crowd


class Rhythm:
    """Messages that come within one tick are scored together."""

    def __init__(self, shortest_period: float, qos: int) -> None:
        self._tick = min(max(shortest_period / TICKS_PER_STEP, SHORTEST_TICK), LONGEST_TICK)
        sleeps = shortest_period >= TICKS_PER_STEP * SHORTEST_TICK
        self._longest_nap = sleeps * (QOS_1_NAP if qos else self._tick)
        self._qos = bool(qos)
        self._scored_at = self._awake_until = -math.inf
        self._gathered = 0

    def scored(self, now: float) -> None:
        self._scored_at = now

    def heard(self, messages: int, now: float) -> None:
        """Call after each read. One that gives nothing ends the count."""
        piled_up = messages and not (self._qos and self.awake(now))  # what is acknowledged at once does not
        self._gathered = messages + (self._gathered if piled_up else 0)
        if self._gathered >= CROWDS[self._qos]:
            self._awake_until = now + AWAKE_SECONDS

    def awake(self, now: float) -> bool:
        """Whether the loop has to wait at the socket rather than sleep."""
        return not self._longest_nap or now < self._awake_until

    def left(self, now: float) -> float:
        """Seconds until the tick ends."""
        return max(self._scored_at + self._tick - now, 0.0)

    def nap(self, now: float) -> float:
        """Seconds for which the socket may be left alone."""
        return 0.0 if self._gathered or self.awake(now) else min(self._longest_nap, self.left(now))
