"""Invented events of a web shop, as JSON. They compress about as well as real ones: the names repeat, the ids do not."""

import json
import random
import uuid
from pathlib import Path

KINDS = ["page_view"] * 6 + ["search", "search", "add_to_cart", "checkout"]
COUNTRIES = ["US", "US", "DE", "GB", "BR", "IN", "JP", "FR"]
BROWSERS = ["Chrome", "Chrome", "Safari", "Firefox", "Edge"]
SYSTEMS = ["Android", "iOS", "Windows", "macOS", "Linux"]
DEPARTMENTS = ["garden", "kitchen", "books", "shoes", "toys", "tools", "audio", "sports"]


def event(draw: random.Random, time_ms: int) -> dict[str, object]:
    user, department, item = int(50_000 ** draw.random()), draw.choice(DEPARTMENTS), int(20_000 ** draw.random())
    of_user = random.Random(user)
    return {
        "event_id": str(uuid.UUID(int=draw.getrandbits(128))),
        "type": draw.choice(KINDS),
        "time_ms": time_ms,
        "user": {"id": user, "session": f"{of_user.getrandbits(64):016x}", "country": of_user.choice(COUNTRIES)},
        "client": {
            "browser": of_user.choice(BROWSERS),
            "version": f"{of_user.randint(120, 140)}.0",
            "system": of_user.choice(SYSTEMS),
        },
        "path": f"/shop/{department}/item/{item}",
        "items": [
            {"sku": f"SKU-{int(20_000 ** draw.random()):06}", "price": draw.randint(199, 19_999) / 100, "count": 1}
            for _ in range(draw.randint(0, 3))
        ],
        "load_time_ms": round(draw.lognormvariate(5, 0.7)),
    }


def write(path: Path, count: int) -> float:
    """One on each line. Gives their mean size."""
    draw = random.Random(1)
    lines = [json.dumps(event(draw, 1_800_000_000_000 + 7 * index), separators=(",", ":")) for index in range(count)]
    path.write_text("\n".join(lines) + "\n")
    return sum(map(len, lines)) / count
