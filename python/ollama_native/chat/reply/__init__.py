"""How models write their thinking and their tool calls: reading it from a reply, and the rules that it must follow."""
