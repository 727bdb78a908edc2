"""`[groups.NAME]`: an alarm that is made of others, and the state that they give it."""

import graphlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pydantic import Field

from qstream.alarms.state import CLEARED, GRAVEST_FIRST, RAISED, UNKNOWN, AlarmName
from qstream.core.settings import Names, Section, compile_patterns, share_a_name


class GroupSettings(Section):
    alarms: Names
    """Its members, such as `"gusts/quay/*/alarms/red"` or `"groups/alarms/crane1"`. A pattern
    matches no group, and counts a stream from its first sample until you forget it."""
    need: int | None = Field(default=None, ge=1)
    """How many members must be cleared for the group to clear; by default, all."""

    def describe(self) -> str:
        return f"cleared by {self.need or 'all'} of {', '.join(self.alarms) or 'no alarms'}"


class AlarmGroup(NamedTuple):
    name: AlarmName
    named: tuple[AlarmName, ...]
    """The members that are named in full, and so count before they are heard."""
    patterns: tuple[str, ...]
    need: int | None


def resolve_groups(
    tables: Mapping[str, GroupSettings], declared: Sequence[AlarmName]
) -> list[AlarmGroup]:
    """Each group after those that it names. In `declared`, a stream may be a pattern."""
    names = [AlarmName.of_group(name) for name in tables]
    groups = {}
    for name in names:
        try:
            groups[name] = _resolve(name, tables[name.alarm], declared, names)
        except ValueError as error:
            raise ValueError(f"group {name.alarm}: {error}") from None
    try:
        order = graphlib.TopologicalSorter({name: each.named for name, each in groups.items()})
        return [groups[name] for name in order.static_order() if name in groups]
    except graphlib.CycleError as error:
        circle = " -> ".join(name.alarm for name in reversed(error.args[1]))
        raise ValueError(f"groups name each other in a circle: {circle}") from None


def check_pattern(pattern: str, declared: Sequence[AlarmName]) -> None:
    """Raise a `ValueError` unless it can match one of `declared`."""
    if not declared:
        raise ValueError("no stage has an alarm; add a table such as [stages.NAME.alarms.high]")
    if not any(share_a_name(pattern, name.topic) for name in declared):
        raise ValueError(f"{pattern!r} matches no alarm; one is {declared[0].topic!r}")


def _resolve(
    name: AlarmName, table: GroupSettings, declared: Sequence[AlarmName], groups: list[AlarmName]
) -> AlarmGroup:
    patterns = tuple(each for each in table.alarms if "*" in each)
    for pattern in patterns:
        check_pattern(pattern, declared)
    topics = [each for each in dict.fromkeys(table.alarms) if each not in patterns]
    named = tuple(_find(topic, declared, groups) for topic in topics)
    if not patterns and (table.need or 0) > len(named):
        raise ValueError(f"it needs {table.need} members to be cleared, and has {len(named)}")
    return AlarmGroup(name, named, patterns, table.need)


def _find(topic: str, declared: Sequence[AlarmName], groups: list[AlarmName]) -> AlarmName:
    for group in groups:
        if group.topic == topic:
            return group
    for stage, streams, alarm in declared:
        stream = topic.removeprefix(f"{stage}/").removesuffix(f"/alarms/{alarm}")
        name = AlarmName(stage, stream, alarm)
        if name.topic == topic and compile_patterns((streams,)).fullmatch(stream):
            return name
    examples = " or ".join(repr(each.topic) for each in (*declared[:1], *groups[:1]))
    raise ValueError(f"{topic!r} is no alarm; a name is like {examples}")


class Tally:
    """A group's members by their state, and the state that they give it."""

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
