"""The package's own functions, which are those of a client with no host."""

from ollama_native.client.clients import Client

_client = Client()

chat = _client.chat
copy = _client.copy
create = _client.create
delete = _client.delete
detokenize = _client.detokenize
embed = _client.embed
embeddings = _client.embeddings
generate = _client.generate
list = _client.list
ps = _client.ps
pull = _client.pull
push = _client.push
rerank = _client.rerank
show = _client.show
systemone = _client.systemone
tokenize = _client.tokenize
web_fetch = _client.web_fetch
web_search = _client.web_search
