"""Tokens in, events out: batching, the prefix cache and the text of a reply. It knows no names, chats or HTTP."""
