"""Values that are written without quotes if they are strings, and as JSON if not."""

import json


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=dict)


def written(value: object) -> str:
    return value if isinstance(value, str) else as_json(value)
