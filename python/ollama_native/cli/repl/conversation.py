"""A chat's model, settings and messages."""

from contextlib import suppress
from dataclasses import replace

from ollama_native import options
from ollama_native.cli import managing
from ollama_native.cli.answer import Answer, print_timings
from ollama_native.cli.attachments import attach, note_unattached
from ollama_native.cli.preferences import Preferences
from ollama_native.cli.spinner import Spinner
from ollama_native.cli.target import Target
from ollama_native.cli.terminal import print_model_text
from ollama_native.client.transport import Json
from ollama_native.errors import InvalidRequestError
from ollama_native.store.modelfile import Modelfile, render
from ollama_native.wire.messages import assistant_message, read_message


class Conversation:
    def __init__(self, target: Target, preferences: Preferences) -> None:
        self.target = target
        self.preferences = preferences
        self.system: str | None = None
        """In place of the model's own."""
        self.messages: list[Json] = []
        """Without the model's own, which it puts first by itself."""

    def begin(self, target: Target) -> None:
        """Load the model and replay the chat that it holds. If that fails, the conversation stays as it was."""
        if target.embeds:
            raise InvalidRequestError(f"{target.name} is an embedding model, and cannot chat")
        target.check_think(self.preferences.think)
        target.load(self.preferences)
        self.target, self.system, self.messages = target, None, []
        for message in self._stored_messages():
            if message["role"] == "user":
                print_model_text(f">>> {message['content']}")
            elif message["role"] == "assistant":
                print_model_text(f"{message['content']}\n")

    def ask(self, text: str) -> None:
        note_unattached(text, takes_files=self.target.takes_files)
        text, images = attach(text) if self.target.takes_files else (text, [])
        question = {"role": "user", "content": text, "images": images}
        system = [] if self.system is None else [{"role": "system", "content": self.system}]
        fields = {"messages": [*system, *self.messages, question], **self.preferences.fields()}
        answer = Answer(self.preferences)
        with suppress(KeyboardInterrupt):
            try:
                last = answer.show(self.target.stream("chat", fields))
            finally:
                # The model remembers what the user saw. Many templates refuse a question that has no answer.
                if answer.text:
                    self.messages += [question, assistant_message(answer.text, answer.thinking, ())]
            if self.preferences.verbose:
                print_timings(last, self.target.backend(self.preferences))
        print(flush=True)

    def modelfile(self) -> str:
        """The model's, with what `/set` changed."""
        if self.target.files:
            return render(self._on_files())
        shown = self.target.call("show", {"system": self.system, "options": self.preferences.options})
        return str(shown.get("modelfile", ""))

    def save(self, name: str) -> None:
        """It builds on the model itself, whose parent may be a file's path, or gone, or lack its template."""
        if self.target.files:
            messages = list(map(read_message, self.messages))
            managing.create(name, replace(self._on_files(), messages=messages))
            return
        stored = self._stored_messages()
        changes = {"system": self.system, "parameters": self.preferences.options, "messages": stored + self.messages}
        without = ["system"] if self.system == "" else []
        body = {"model": name, "from": self.target.name, "without": without, **changes}
        with Spinner():
            managing.follow(self.target.connection, "create", body, lambda _: None)
        # Saved under its own name, the model now holds all this, which must not be sent twice.
        self.target.description = self.target.call("show", {})
        if self._stored_messages() != stored:
            self.system, self.messages = None, []

    def _on_files(self) -> Modelfile:
        weights, *projectors = map(str, self.target.files)
        parameters = options.check(self.preferences.options)
        return Modelfile(weights, more_sources=projectors, system=self.system, parameters=parameters)

    def _stored_messages(self) -> list[Json]:
        return self.target.description.get("messages") or []
