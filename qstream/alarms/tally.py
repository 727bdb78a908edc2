"""A group's members by their state, and the state that they give it."""

from qstream.alarms.groups import AlarmGroup
from qstream.alarms.state import CLEARED, GRAVEST_FIRST, RAISED, UNKNOWN, AlarmName
from qstream.settings import compile_patterns


class Tally:
    def __init__(self, group: AlarmGroup) -> None:
        self.group, self._named = group, frozenset(group.named)
        # As a pattern, a name in full also takes in a second sensor on its stream.
        self._matches = compile_patterns(
            (*group.patterns, *(n.topic for n in group.named))
        ).fullmatch
        self.members: dict[int, dict[AlarmName, None]] = {state: {} for state in GRAVEST_FIRST}
        """In the order in which they came to each state."""
        self.members[UNKNOWN] = dict.fromkeys(group.named)

    def count(self, name: AlarmName, state: int | None) -> bool:
        """Take an alarm's state, or None if it has gone. Gives whether it is a member."""
        is_named = name in self._named
        if not (is_named or (name.stream and self._matches(name.topic))):
            return False
        if state is None and is_named:
            state = UNKNOWN
        for each, names in self.members.items():
            if each == state:
                names[name] = None
            else:
                names.pop(name, None)
        return True

    @property
    def need(self) -> int:
        return self.group.need or max(sum(map(len, self.members.values())), 1)

    @property
    def state(self) -> int:
        if self.members[RAISED]:
            return RAISED
        return CLEARED if len(self.members[CLEARED]) >= self.need else UNKNOWN
