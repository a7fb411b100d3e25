import json
import re
import socket
import threading

import httpx
import ollama
import openai
import psutil

from tests.processes import PATIENCE_S, python

SERVE = "from ollama_native.server import serve; serve()"


class Server:
    """A server process and the clients that talk to it."""

    def __init__(self, script=SERVE, **env):
        self.process = python(script, {"OLLAMA_HOST": "127.0.0.1:0", **env}, stdin=None, stdout=None)
        greeting = self.process.stderr.readline()
        assert "listening on" in greeting, greeting + self.process.stderr.read()
        self.greeting = greeting
        self.url = re.search(r"https?://\S+:\d+", greeting)[0]
        self.port = int(self.url.rpartition(":")[2])
        self._log = []
        self._listener = threading.Thread(target=self._log.extend, args=(self.process.stderr,), daemon=True)
        self._listener.start()
        settings = {"timeout": PATIENCE_S, "trust_env": False}
        self.http = httpx.Client(base_url=self.url, **settings)
        self.ollama = ollama.Client(self.url, **settings)
        self.openai = openai.OpenAI(
            base_url=f"{self.url}/v1", api_key="none", max_retries=0, http_client=openai.DefaultHttpxClient(**settings)
        )
        if key := env.get("OLLAMA_NATIVE_API_KEY"):
            self.http.headers["x-api-key"] = key

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            assert "Traceback" not in self.log()
        finally:
            self.process.kill()
            self.process.stderr.close()
            self.http.close()
            self.openai.close()

    def log(self):
        """What the server printed after its greeting. Waits for it to exit."""
        self.process.wait(PATIENCE_S)
        self._listener.join()
        return "".join(self._log)

    def printed(self):
        """The same, so far."""
        return "".join(self._log.copy())

    def refuses_connections(self):
        try:
            socket.create_connection(("127.0.0.1", self.port), PATIENCE_S).close()
        except ConnectionError:
            return True
        return False

    def workers(self):
        return psutil.Process(self.process.pid).children()

    def post(self, path, **body):
        return self.http.post(path, content=json.dumps(body))

    def lines(self, path, **body):
        """A native stream, decoded strictly."""
        response = self.post(path, **body)
        assert (response.status_code, response.headers["content-type"]) == (200, "application/x-ndjson"), response.text
        return [json.loads(line.decode()) for line in response.content.splitlines()]

    def send(self, path, **body):
        """Send a request and return its connection, unread."""
        data = json.dumps(body).encode()
        connection = socket.create_connection(("127.0.0.1", self.port), PATIENCE_S)
        connection.sendall(b"POST %b HTTP/1.1\r\nHost: localhost\r\n" % path.encode())
        connection.sendall(b"Content-Length: %d\r\n\r\n%b" % (len(data), data))
        return connection
