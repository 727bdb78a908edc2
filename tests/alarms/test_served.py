import asyncio
from http.client import IncompleteRead
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

from qstream.alarms import table
from qstream.config import MetricsSettings
from qstream.monitoring.status import Status
from testbed.live import free_port
from tests.daemon.web.serving import served
from tests.net.waiting import state_of


@pytest.mark.parametrize("path", ["/metrics", "/api/alarms"])
def test_an_answer_that_was_begun_before_a_freeze_is_not_finished_after_it(path, monkeypatch):
    def read_and_freeze(alarms):
        yield from read(alarms)
        monkeypatch.setattr(table, "uptime", lambda: thaw)

    def get():
        return build_opener(ProxyHandler({})).open(f"http://{listen}{path}", timeout=30).read()

    async def ask():
        async with served(MetricsSettings(listen=listen), status):
            status.alarms.update([state_of("a", 0, 0)])
            status.alarms.sweep()
            with pytest.raises((IncompleteRead, HTTPError)):
                await asyncio.to_thread(get)
            return await asyncio.to_thread(get)

    status, listen = Status(), f"127.0.0.1:{free_port()}"
    read, thaw = table.AlarmTable.__iter__, table.uptime() + 60
    monkeypatch.setattr(table.AlarmTable, "__iter__", read_and_freeze)
    answer = asyncio.run(ask())
    assert b'alarm="high"} -1' in answer or b'"state":"unknown"' in answer
