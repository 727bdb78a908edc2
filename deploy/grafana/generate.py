"""Write the dashboards' JSON.

python -m deploy.grafana.generate
"""

from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from deploy.grafana.filters import FILTERS
from deploy.grafana.overview import OVERVIEW
from deploy.grafana.signals import SIGNALS

FOLDER = Path(__file__).parent / "dashboards"


def files() -> dict[Path, str]:
    encode = JSONEncoder(indent=1, sort_keys=True).encode
    return {
        FOLDER / f"{board.uid}.json": encode(board) + "\n" for board in (OVERVIEW, FILTERS, SIGNALS)
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, encoding="utf-8")
