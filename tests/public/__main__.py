"""Records what has become public."""

from tests.public import record, surface

print("\n".join(f"added: {line}" for line in record.add(surface.facts())) or "nothing is new")
