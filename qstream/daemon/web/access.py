"""Who may read the page and the metrics."""

from aiohttp import web

from qstream.config import MetricsSettings
from qstream.net.addresses import is_loopback, split_listen
from qstream.net.credentials import is_authorised

_ADVICE = "set token_env, token_file or trusted_network under [metrics]\n"


class Access:
    """Its checks raise the answer that refuses a request. A reload replaces the `token`."""

    def __init__(self, settings: MetricsSettings) -> None:
        self.token = settings.read_token()
        self._is_trusted = settings.trusted_network
        self._is_local = is_loopback(split_listen(settings.listen)[0])

    def check_metrics(self, request: web.Request) -> None:
        if self.token:
            if not is_authorised(request.headers.get("Authorization", ""), self.token):
                challenge = {"WWW-Authenticate": 'Basic realm="qstream", charset="UTF-8"'}
                raise web.HTTPUnauthorized(headers=challenge, text="the password is the token\n")
        elif self._is_local and not (self._is_trusted or _names_loopback(request)):
            # Or any site could point its own name here.
            raise web.HTTPForbidden(text=f"use the name localhost, or {_ADVICE}")

    def check_page(self, request: web.Request) -> None:
        self.check_metrics(request)
        if not (self.token or self._is_trusted or self._is_local):
            raise web.HTTPForbidden(text=f"this page shows your data; to open it, {_ADVICE}")


def _names_loopback(request: web.Request) -> bool:
    try:
        return is_loopback(request.url.host or "")
    except ValueError:
        return False
