"""A broker's bytes → its messages, their acknowledgements, and all other packets (MQTT 5, 2.1 and 3.3)."""

Message = tuple[str, bytes, bool]  # topic, payload, retained

_PUBLISH = 3
# By a PUBLISH packet's QoS bits: the start of a PUBACK, or of a PUBREC.
_RECEIPTS = {0b010: b"\x40\x02", 0b100: b"\x50\x02"}


class Numbering:
    """Finds the messages that a broker dropped, from the numbers of those at QoS 1.

    mosquitto numbers a client's messages in turn, and uses up a number for each one that its full queue
    drops. Other brokers may choose any free number, so a jump counts only while the broker is seen to count.
    """

    NUMBERS = 65_535
    PROOF = 8  # numbers in a row
    LEAST_GAP = 3  # mosquitto also skips a number for a message that fits two of our filters

    def __init__(self) -> None:
        self._last: int | None = None
        self._in_a_row = 0
        self._advanced = 0  # since the first number
        self._reuses = False

    def missed_before(self, number: int) -> int:
        last = self._last
        self._last = number
        if last is None or self._reuses:
            return 0
        skipped = (number - last - 1) % self.NUMBERS
        if skipped < self.LEAST_GAP:
            self._in_a_row += 1
            self._advanced += skipped + 1
            return 0
        back_at_a_used_number = self._advanced < self.NUMBERS <= self._advanced + skipped + 1
        if back_at_a_used_number or self._in_a_row < self.PROOF:
            self._reuses = True
            return 0
        self._advanced += skipped + 1
        return skipped


class Packets:
    """Feed it one connection's bytes in blocks of any size, and take its three results now and then."""

    def __init__(self, has_properties: bool, longest: int) -> None:
        self.messages: list[Message] = []
        self._gaps: list[tuple[int, int]] = []  # a place in `messages`, and how many were dropped before it
        self.receipts = bytearray()
        self.others = bytearray()
        self.longest = longest  # a longer message is cut here, and the rest of it is never kept
        self.has_properties = has_properties
        self._begun: list[bytes] = []  # of a packet that is not whole yet
        self._lacking = self._to_skip = 0
        self._numbering = Numbering()

    def feed(self, block: bytes) -> None:
        """Raises ValueError or LookupError for what is not MQTT."""
        if self._begun:
            self._begun.append(block)
            self._lacking -= len(block)
            if self._lacking > 0:
                return
            block = b"".join(self._begun)
            self._begun = []
        at = self._to_skip
        size = len(block)
        while at < size:
            try:
                length, start = _variable_integer(block, at + 1)
            except IndexError:  # not even its length has come
                length, start = 0, size + 1
            end = start + (length if length < self.longest else self.longest)
            if end > size:
                self._begun = [block[at:]]
                self._lacking = end - size
                self._to_skip = 0
                return
            first = block[at]
            if first >> 4 == _PUBLISH:
                body = start + 2 + (block[start] << 8 | block[start + 1])
                topic = block[start + 2 : body].decode("utf-8", "replace")
                if qos := first & 0b110:
                    number = block[body : body + 2]
                    receipt = _RECEIPTS[qos] + number
                    body += 2
                if self.has_properties:
                    body = sum(_variable_integer(block, body)) if block[body] else body + 1
                if body > end:
                    raise ValueError("a header that is longer than its packet")
                if qos:
                    self.receipts += receipt
                    if missed := self._numbering.missed_before(int.from_bytes(number)):
                        self._gaps.append((len(self.messages), missed))
                self.messages.append((topic, block[body:end], first & 1 == 1))
            elif length > self.longest:
                raise ValueError("a control packet of enormous size")
            else:
                self.others += block[at:end]
            at = start + length
        self._to_skip = at - size

    def take_runs(self) -> list[tuple[int, list[Message]]]:
        """The messages, cut at each gap. With each run comes the number of messages dropped before it."""
        starts = [(0, 0), *self._gaps]
        ends = [start for start, _ in self._gaps] + [len(self.messages)]
        runs = [
            (dropped, self.messages[start:end])
            for (start, dropped), end in zip(starts, ends, strict=True)
            if start < end
        ]
        self.messages.clear()
        self._gaps.clear()
        return runs


def _variable_integer(block: bytes, at: int) -> tuple[int, int]:
    """Its value, and where it ends. Two bytes are enough for all but the largest messages."""
    low = block[at]
    if low < 128:
        return low, at + 1
    value = low - 128 + (block[at + 1] << 7)
    if value < 1 << 14:
        return value, at + 2
    for count in (2, 3):
        value += (block[at + count] - 1) << 7 * count  # less the bit that said that more would follow
        if block[at + count] < 128:
            return value, at + count + 1
    raise ValueError("a length of more than four bytes")
