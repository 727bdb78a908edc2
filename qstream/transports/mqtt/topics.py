"""Stream names as topics, and the topics on which this process has published."""

import functools
from collections import OrderedDict
from urllib.parse import quote

_MOST_LEVELS = 100  # Mosquitto drops a client that goes past 200.
_LONGEST_SETTING = 1024

_published: OrderedDict[str, None] = OrderedDict()


def check_filters(filters: tuple[str, ...]) -> tuple[str, ...]:
    for topic in filters:
        *levels, last = topic.split("/")
        wild = [level for level in levels if level != "+"] + [last] * (last not in ("+", "#"))
        if not topic or not topic.isprintable() or set("".join(wild)) & set("+#*"):
            raise ValueError(
                f"{topic!r} is not a topic filter: + stands for one whole level, "
                "and a last level of # for all the rest"
            )
    return filters


def check_topic(topic: str) -> str:
    if not topic.isprintable() or set(topic) & set("+#") or len(topic) > _LONGEST_SETTING:
        raise ValueError(
            f"it can't hold +, #, a control character or over {_LONGEST_SETTING} characters"
        )
    return topic


def check_prefix(prefix: str) -> str:
    """The prefix as whole levels."""
    return check_topic(prefix).removesuffix("/") + "/" if prefix else ""


@functools.lru_cache(maxsize=2**14)
def topic_of(stream: str) -> str:
    """The name, with what a broker would refuse or act upon written as in a URL.

    >>> topic_of("ahead/mast #1/Tromsø")
    'ahead/mast %231/Tromsø'
    """
    return "/".join(
        "".join(c if c.isprintable() and c not in "+#$%/" else quote(c, safe="") for c in level)
        for level in stream.split("/", _MOST_LEVELS)
    )


def note_published(topic: str, most: int) -> None:
    _published[topic] = None
    _published.move_to_end(topic)
    if len(_published) > most:
        _published.popitem(last=False)


def is_echo(topic: str) -> bool:
    """Whether a message is one of our own results, come back through a wide subscription."""
    return topic in _published
